import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mtc
from mtc.studies.sweeps import folder, parts
from mtc.studies.sweeps.identity import identify
from tests.scripts import eventually

pytestmark = pytest.mark.usefixtures("cpu_engine")


@pytest.fixture
def logged(tmp_path):
    """A task that logs its calls, and fails for x below 6 or of 50 while a flag exists."""
    log, flag = str(tmp_path / "log"), str(tmp_path / "broken")

    @mtc.task
    def square(x: int, scale=1):
        with open(log, "a") as file:
            print(x, file=file)
        if (x < 6 or x == 50) and os.path.exists(flag):
            raise OSError("not now")
        return {"y": x * x * scale if x < 20 else x * x * scale + 0.5}

    def calls():
        made = sorted(map(int, (tmp_path / "log").read_text().split()))
        (tmp_path / "log").write_text("")
        return made

    return square, calls


EXPECTED = [x * x + 0.5 * (x >= 20) for x in range(100)]
TABLE = mtc.grid(x=range(100), id="007")


def test_parts_read_as_one_table_and_only_missing_ones_run_again(logged, tmp_path):
    square, calls = logged
    out = mtc.sweep(square, TABLE, to=tmp_path / "out")
    assert calls() == list(range(100))
    lost = sorted(out.glob("*.parquet"))[1]
    rows = pd.read_parquet(lost).x.tolist()
    lost.unlink()
    results = pd.read_parquet(mtc.sweep(square, TABLE, to=out))
    assert calls() == rows
    assert list(results) == ["x", "id", "y", "error"]
    assert results.y.tolist() == EXPECTED and set(results.id) == {"007"}


def test_only_failed_rows_are_tried_again(logged, tmp_path):
    square, calls = logged
    failing = [0, 1, 2, 3, 4, 5, 50]
    (tmp_path / "broken").touch()
    results = pd.read_parquet(mtc.sweep(square, TABLE, to=tmp_path / "out"))
    assert list(results) == ["x", "id", "y", "error"]
    assert results.error.dropna().to_dict() == dict.fromkeys(failing, "OSError: not now")
    calls()
    (tmp_path / "broken").unlink()
    results = pd.read_parquet(mtc.sweep(square, TABLE, to=tmp_path / "out"))
    assert calls() == failing
    assert results.y.tolist() == EXPECTED and results.error.isna().all()


def test_results_of_another_sweep_are_neither_reused_nor_lost(logged, tmp_path):
    square, _ = logged
    out = mtc.sweep(square.partial(scale=1), TABLE, to=tmp_path / "out")
    for task, table, cause in [
        (square.partial(scale=1), TABLE[::-1], "another table"),
        (square.partial(scale=2), TABLE, "another task"),
        (mtc.task(lambda x: x), TABLE, "another task"),
    ]:
        with pytest.raises(mtc.TableError, match=cause):
            mtc.sweep(task, table, to=out)
    with pytest.raises(mtc.TableError, match="holds other files"):
        mtc.sweep(square, TABLE, to=tmp_path)
    assert pd.read_parquet(out).y.tolist() == EXPECTED


def test_a_folder_has_one_writer(tmp_path):
    with folder.opened(tmp_path, {}, 1), pytest.raises(mtc.TableError, match="another sweep is"):
        mtc.sweep(mtc.task(lambda x: x), TABLE, to=tmp_path)


def test_large_outputs_make_short_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 100_000)
    source = "__global__ void fill(float x, float* y) { y[threadIdx.x] = x; }"
    fill = mtc.kernel(source, block=1000, out={"y": (10, 100)})
    out = mtc.sweep(fill, TABLE, to=tmp_path)
    assert max(len(pd.read_parquet(part)) for part in out.glob("*.parquet")) <= 25
    assert [np.stack(y).sum() for y in pd.read_parquet(out).y] == list(range(0, 100_000, 1000))


def test_an_earlier_result_is_not_taken_for_that_of_a_failed_row(logged, tmp_path):
    (tmp_path / "broken").touch()
    results = pd.read_parquet(mtc.sweep(logged[0], TABLE.assign(y=-1), to=tmp_path / "out"))
    assert set(results.y_in) == {-1}
    assert results.y.isna().tolist() == results.error.notna().tolist()


def test_a_changed_input_file_is_noticed_unless_its_row_had_failed(tmp_path):
    good, bad = tmp_path / "good.txt", tmp_path / "bad.txt"
    good.write_text("1")
    bad.write_text("two")
    read = mtc.task(lambda name: int(Path(name).read_text()))
    table = {"name": [str(good), str(bad)]}
    mtc.sweep(read, table, to=tmp_path / "out")
    bad.write_text("2")
    assert pd.read_parquet(mtc.sweep(read, table, to=tmp_path / "out")).result.tolist() == [1, 2]
    good.write_text("3")
    with pytest.raises(mtc.TableError, match=r"good\.txt has changed"):
        mtc.sweep(read, table, to=tmp_path / "out")


def test_an_input_named_by_a_bare_word_is_watched_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    size, table = mtc.task(lambda name: os.path.getsize(name)), mtc.grid(name=["POSCAR"])
    Path("POSCAR").write_text("a")
    mtc.sweep(size, table, to="out")
    Path("POSCAR").write_text("ab")
    with pytest.raises(mtc.TableError, match="POSCAR has changed"):
        mtc.sweep(size, table, to="out")


@pytest.mark.parametrize("output", ["log", "error"])
def test_a_row_whose_output_file_is_gone_runs_again(tmp_path, output):
    stamp = mtc.command(
        lambda x: ["date", "+%N"], out={output: f"{tmp_path}/{{x}}.txt"}, stdout=output
    )
    files = [tmp_path / f"{x}.txt" for x in range(3)]
    mtc.sweep(stamp, {"x": range(3)}, to=tmp_path / "results")
    before = [file.read_text() for file in files]
    files[1].unlink()
    mtc.sweep(stamp, {"x": range(3)}, to=tmp_path / "results")
    assert [file.read_text() in before for file in files] == [True, False, True]
    assert pd.read_parquet(tmp_path / "results").error.isna().all()


def variants(kind, number):
    def add(x: int, y: int = 0):
        return x + y

    def scaled(x: int):
        return x * number

    source = "__global__ void add(int x, const int* y, int* z) { *z = x + *y + %d; }"
    later = mtc.task(lambda: np.array([number]))
    return {
        "kernel": lambda: mtc.kernel(source % number, block=1, out={"z": ()}).partial(y=[0]),
        "array": lambda: mtc.kernel(source % 0, block=1, out={"z": ()}).partial(y=[number]),
        "future": lambda: mtc.kernel(source % 0, block=1, out={"z": ()}).partial(y=later()),
        "future to python": lambda: mtc.task(add).partial(y=later()),
        "jit": lambda: mtc.jit(scaled),
        "jit partial": lambda: mtc.jit(add).partial(y=number),
        "command": lambda: mtc.command(lambda x: ["true"], env={"N": number}),
    }[kind]()


@pytest.mark.parametrize(
    "kind", ["kernel", "array", "future", "future to python", "jit", "jit partial", "command"]
)
def test_every_kind_of_task_is_known_by_what_it_computes(kind):
    first, again, other = (identify(variants(kind, number), TABLE) for number in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("words", "settings"),
    [(["./simulate"], {}), (["cat", "input-{}"], {}), (["cat"], {"stdin": "input-{n}"})],
)
@pytest.mark.parametrize("restored", [False, True])
def test_a_change_to_what_a_program_read_is_noticed(
    tmp_path, monkeypatch, words, settings, restored
):
    def write(version):
        Path("simulate").write_text(f"#!/bin/sh\necho {version}")
        Path("simulate").chmod(0o755)
        Path("input-0").write_text(version)

    def sweep(to):
        with mtc.Engine(gpus=0, cpus=1, journal="journal") as engine:
            mtc.sweep(task, {"n": [0]}, to=to)
        return engine.report().restored

    monkeypatch.chdir(tmp_path)
    pieces = [[*word] for word in words]  # So that no name stands in the task's code.
    task = mtc.command(
        lambda n: ["".join(word).format(n) for word in pieces],
        out={"text": "{n}.txt"},
        stdout="text",
        **settings,
    )
    write("old")
    if restored:
        sweep("earlier")
    assert sweep("out") == restored
    write("new")
    with pytest.raises(mtc.TableError, match="has changed since"):
        sweep("out")


def test_rows_that_name_one_output_are_refused_before_any_runs(tmp_path):
    task = mtc.command(lambda x, seed: ["true"], out={"o": f"{tmp_path}/{{x}}"}, stdout="o")
    with pytest.raises(mtc.TableError, match="already an output"):
        mtc.sweep(task, mtc.grid(seed=[1, 2], x=range(100)), to=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_rows_that_turn_large_make_short_parts_and_run_once(tmp_path, monkeypatch):
    for name, value in {"PART_BYTES": 1e6, "PENDING_BYTES": 4e6, "PATIENCE_SECONDS": 0.02}.items():
        monkeypatch.setattr(parts, name, value)

    @mtc.task
    def fill(x: int):
        with open(tmp_path / "log", "a") as log:
            print(x, file=log)
        time.sleep(0.002 * (x >= 1500))
        return np.full(10_000 if x >= 1500 else 2, float(x))

    out = mtc.sweep(fill, {"x": range(2200)}, to=tmp_path / "out")
    assert [row[-1] for row in pd.read_parquet(out).result] == list(range(2200))
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(2200))
    large_rows = [(pd.read_parquet(file).x >= 1500).sum() for file in out.glob("*.parquet")]
    assert max(large_rows) < 100


def test_finished_rows_are_saved_while_their_stretch_still_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "OVERDUE_SECONDS", 0)
    monkeypatch.setattr(parts, "FIRST_ROWS", 1000)

    @mtc.task
    def last_waits_for_a_part(x: int):
        return x < 99 or bool(eventually(lambda: list(tmp_path.glob("part-*"))))

    results = pd.read_parquet(mtc.sweep(last_waits_for_a_part, {"x": range(100)}, to=tmp_path))
    assert results.x.tolist() == list(range(100)) and results.error.isna().all()


def test_a_kernels_arrays_stay_arrays_though_some_have_one_element(tmp_path):
    source = "__global__ void k(int n, double* y) { for (int i = 0; i < n; i++) y[i] = i; }"
    kernel = mtc.kernel(source, block=1, out={"y": lambda n: n})
    results = pd.read_parquet(mtc.sweep(kernel, mtc.grid(n=[1, 2], again=range(4)), to=tmp_path))
    assert [row.tolist() for row in results.y] == [[0]] * 4 + [[0, 1]] * 4


def test_columns_that_no_one_arrow_type_fits_keep_their_values(tmp_path):
    table = pd.DataFrame({"x": range(64), "bin": pd.cut(range(64), [-1, 31, 63])})
    task = mtc.task(lambda x: {"power": 2**x, "long": np.longdouble(x)})
    results = pd.read_parquet(mtc.sweep(task, table, to=tmp_path))
    assert list(map(int, results.power)) == [2**x for x in range(64)]
    assert list(map(float, results.long)) == list(range(64))
    assert set(results.bin) == {"(-1, 31]", "(31, 63]"}


def test_a_flows_rows_run_once_though_they_turn_large(tmp_path, monkeypatch):
    for name, value in {"PART_BYTES": 1e5, "PENDING_BYTES": 4e5, "PATIENCE_SECONDS": 0.02}.items():
        monkeypatch.setattr(parts, name, value)
    begun, fill = [], mtc.task(lambda x: time.sleep(0.005) or np.zeros(10_000 if x > 20 else 2))
    mtc.sweep(mtc.flow(lambda x: begun.append(x) or fill(x)), {"x": range(120)}, to=tmp_path)
    assert sorted(begun) == list(range(120))


def test_a_log_that_one_rows_program_writes_is_no_input_of_the_others(tmp_path):
    (log := tmp_path / "log").touch()
    script = 'if [ $0 = 90 ]; then echo warning >> "$1"; fi'
    task = mtc.command(lambda x: ["sh", "-c", script, x, tmp_path / "log"])
    for _ in range(2):
        mtc.sweep(task, {"x": range(100)}, to=tmp_path / "out")
    assert log.read_text() == "warning\n"
