import json
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

MODEL = """
import os, time
import mtc

area = mtc.kernel(
    "__global__ void area(float width, int height, float* size) { *size = width * height; }",
    block=1, out={"size": ()},
)

def invert(x: float):
    return 1 / x

@mtc.task
def slow(x: int):
    with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as log:
        print(x, file=log)
    time.sleep(0.1)
    return x * x

if __name__ == "__main__":
    raise SystemExit("The main block must not run.")
"""
SWEEP = [sys.executable, "-m", "mtc", "sweep"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)


def sweep(line):
    return subprocess.run([*SWEEP, *line.split()], capture_output=True, text=True)


def test_a_table_and_a_grid_become_results_and_a_plot(tmp_path):
    (tmp_path / "in.csv").write_text("Plots\n\nid;Width\n007;0,5\n=A1;2\n")
    done = sweep("model.py:area --params in.csv --grid height=1:3:2 -o out.csv --plot --json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["rows"] == 4
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "id,width,height,size,error",
        "007,0.5,1,0.5,",
        "007,0.5,3,1.5,",
        "'=A1,2.0,1,2.0,",
        "'=A1,2.0,3,6.0,",
    ]
    made = {path.name for path in tmp_path.iterdir()}
    assert made == {"model.py", "in.csv", "out.csv", "out.png"}


def test_failures_are_in_the_table_and_cost_no_earlier_output(tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    assert sweep("model.py:invert --grid x=0 -o out.csv").returncode == 1
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert "ZeroDivisionError" in pd.read_csv("out.failed.csv").error[0]

    done = sweep("model.py:invert --grid x=2,0 -o out.csv")
    assert done.returncode == 1 and "ZeroDivisionError" in done.stderr
    assert (tmp_path / "out.previous.csv").read_text() == "earlier"
    results = pd.read_csv("out.csv")
    assert results.result[0] == 0.5 and results.error.isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.py:invert --grid x=1,two -o out.csv", "row 2, column 'x': 'two' is not a number"),
        ("model.py:invert --grid x=1 -o out.doc", "must end in"),
        ("model.py:invert --grid x=1 -o nowhere/out.csv", "no such folder"),
        ("model.py:invert --params out.csv -o out.csv", "would replace"),
        ("model.py:volume --grid x=1 -o out.csv", "Its tasks are: area, slow"),
    ],
)
def test_bad_usage_exits_with_2_before_any_work(tmp_path, line, message):
    (tmp_path / "out.csv").write_text("x\n1\n")
    done = sweep(line)
    assert done.returncode == 2 and message in done.stderr
    assert (tmp_path / "out.csv").read_text() == "x\n1\n"


@pytest.mark.parametrize(
    ("output", "stop"), [("out.parquet", signal.SIGINT), ("out/", signal.SIGKILL)]
)
def test_an_interrupted_sweep_resumes(tmp_path, output, stop):
    line = f"model.py:slow --grid x=0:29:30 -o {output} --cpus 1 --report r.json"
    log = tmp_path / "calls"
    log.touch()
    with subprocess.Popen([*SWEEP, *line.split()]) as first:
        while len(log.read_text().split()) < 18 and first.poll() is None:
            time.sleep(0.02)
        first.send_signal(stop)
    assert first.returncode == (130 if stop == signal.SIGINT else -stop)
    if stop == signal.SIGINT:
        assert json.loads((tmp_path / "r.json").read_text())["cancelled"] > 0
    assert sweep(line).returncode == 0
    assert pd.read_parquet(output).result.tolist() == [x * x for x in range(30)]
    assert log.read_text().split().count("0") == 1


def test_a_bad_site_leaves_nothing_behind(tmp_path):
    assert sweep("model.py:invert --grid x=1,2 -o out.csv --site nowhere").returncode == 2
    assert [path.name for path in tmp_path.iterdir()] == ["model.py"]


def test_what_tasks_print_stays_out_of_the_json(tmp_path):
    (tmp_path / "loud.py").write_text("print('loading')\ndef say(x): print('called')")
    done = sweep("loud.py:say --grid x=1,2 -o out.csv --json --cpus 1")
    assert json.loads(done.stdout)["rows"] == 2
    assert done.stderr.count("called") == 2 and "loading" in done.stderr


def test_without_the_tables_extra_it_says_what_to_install():
    hidden = "import sys; sys.modules['pyarrow'] = None; import mtc.__main__"
    line = "sweep model.py:invert --grid x=1,2 -o out.csv"
    done = subprocess.run([sys.executable, "-c", hidden, *line.split()], capture_output=True)
    assert done.returncode == 2
    assert b"pyarrow is not installed" in done.stderr
    assert b".[tables]" in done.stderr


def test_a_script_that_changes_folder_leaves_the_paths_given_as_they_were(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/t.csv").write_text("x\n1\n")
    (tmp_path / "t.csv").write_text("x\n4\n")
    (tmp_path / "model.py").write_text(f"{MODEL}\nos.chdir('data')")
    assert sweep("model.py:invert --params t.csv -o out.csv").returncode == 0
    assert pd.read_csv(tmp_path / "out.csv").result.tolist() == [0.25]
