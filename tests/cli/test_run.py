import json
import signal
import subprocess
import textwrap

import pytest

from tests.cli.running import COMMAND, mtc


@pytest.fixture
def script(tmp_path):
    def write(body):
        path = tmp_path / "work flow" / "script.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text("import os, sys, time\nimport mtc\n" + textwrap.dedent(body))
        return path

    return write


def test_flags_override_the_scripts_engine(script, tmp_path):
    path = script("""
        from neighbour import double
        os.chdir("/")
        with mtc.Engine(cpus=2, gpus=0) as engine:
            print(__name__, sys.argv[1:], len(engine.devices), mtc.task(double)(21).result())
    """)
    path.with_name("neighbour.py").write_text("def double(x): return 2 * x")
    flags = ["--cpus", 1, "--report", "r.json", "--trace", "t.json"]
    done = mtc("run", path, *flags, "--", "--cpus", "a b", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "__main__ ['--cpus', 'a b'] 1 42\n")
    assert json.loads((tmp_path / "r.json").read_text())["devices"] == {"cpu:0": 1}
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "call"] == ["double"]


def test_the_default_engine_finishes_and_the_journal_resumes(script, tmp_path):
    path = script("""
        @mtc.task
        def square(x):
            return x * x

        squares = square.map(range(5))
        sys.exit()
    """)
    for restored in (0, 5):
        done = mtc("run", path, "--journal", "j.db", "--report", "r.json", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        report = json.loads((tmp_path / "r.json").read_text())
        assert (report["tasks"], report["restored"]) == (5, restored)
        assert report["executions"] == 5 - restored


def test_sanitize_finds_a_read_past_the_end(script):
    path = script("""
        source = "__global__ void peek(const int* x, int i, int* y) { *y = x[i]; }"
        peek = mtc.kernel(source, block=1, out={"y": ()}, verify=False)
        peek([1, 2, 3, 4], 4).result()
    """)
    done = mtc("run", path, "--sanitize")
    assert done.returncode == 1
    assert "AddressSanitizer" in done.stderr


def test_an_unknown_site_is_told_without_a_traceback(script):
    done = mtc("run", script("mtc.task(abs)(1)"), "--site", "nowhere")
    assert done.returncode == 2
    assert "nowhere" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("argument", ["cpus=-1", "verify='twice'", "trace='no/such/folder.json'"])
def test_a_bad_argument_of_the_engine_is_bad_configuration(script, argument):
    done = mtc("run", script(f"mtc.Engine({argument}).start()"))
    assert done.returncode == 2
    assert argument.partition("=")[0] in done.stderr.splitlines()[-1]


def test_each_engine_gets_a_report(script, tmp_path):
    path = script("""
        for calls in (1, 2):
            with mtc.Engine(cpus=1, gpus=0):
                mtc.task(abs).map(range(calls))
    """)
    assert mtc("run", path, "--report", tmp_path / "r.json").returncode == 0
    reports = [json.loads((tmp_path / name).read_text()) for name in ("r.json", "r-2.json")]
    assert [report["tasks"] for report in reports] == [1, 2]


def test_a_failure_that_nobody_looked_at_exits_with_1_and_leaves_a_report(script, tmp_path):
    path = script("mtc.task(int)('not a number')")
    done = mtc("run", path, "--report", tmp_path / "r.json")
    assert done.returncode == 1
    assert "not a number" in done.stderr
    assert json.loads((tmp_path / "r.json").read_text())["failed"] == 1


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        ("{}['key']", 1, "KeyError: 'key'"),
        ("def", 1, "SyntaxError"),
        ("sys.exit(7)", 7, ""),
        ("mtc.kernel('__global__ void k() { oops; }', block=1)().result()", 2, "oops"),
        ("mtc.Engine(gpus=[99]).start()", 2, "GPU"),
    ],
)
def test_exit_codes(script, body, code, message):
    done = mtc("run", script(body))
    assert done.returncode == code
    assert message in done.stderr
    assert "runpy" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--report", "r.pdf"], ".html"),
        (["--report", "missing/r.html"], "no such folder"),
        (["--trace", "."], "it is a folder"),
        (["--gpus", "all"], "neither a count"),
        (["--cpus", "-1"], "--cpus"),
        (["--cpus", "0"], "--cpus"),
    ],
)
def test_bad_flags_are_refused_before_the_script_runs(script, flags, message, tmp_path):
    done = mtc("run", script("print('ran')"), *flags, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_the_run_and_leaves_a_report(script, tmp_path, number, code):
    path = script("""
        nap = mtc.task(time.sleep)
        nap(0).result()
        long = nap(1000)
        print("running", flush=True)
        long.result()
    """)
    command = [*COMMAND, "run", path, "--report", tmp_path / "r.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(number)
            assert process.wait(60) == code
        finally:
            process.kill()
    assert json.loads((tmp_path / "r.json").read_text())["executions"] == 1
