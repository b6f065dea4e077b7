"""Whole scripts, in processes of their own: how they start, and how they end."""

import contextlib
import os
import signal
import time

import psutil
import pytest

from tests.scripts import eventually, run_script, start_script, write_script

KERNEL = 'mtc.kernel("__global__ void k(int x, int* y) { *y = x + 1; }", block=1, out={"y": ()})'


def test_a_script_without_a_guard_or_an_engine_runs_once_and_finishes_its_calls(tmp_path):
    output, errors = run_script(
        tmp_path,
        f"""
        import time, mtc
        print("start", flush=True)
        late = mtc.task(lambda x: time.sleep(0.2) or print("late", x))
        mtc.flow(lambda x: late(x))({KERNEL}(1))
        """,
        CUDA_VISIBLE_DEVICES="",
    )
    assert output == "start\nlate 2\n"
    assert "kernels run on the CPU" in errors


def test_a_task_may_use_the_scripts_cached_helpers(tmp_path):
    script = """
        import functools, mtc
        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        print(mtc.task(lambda n: fibonacci(n))(50).result())
    """
    assert run_script(tmp_path, script)[0] == "12586269025\n"


def test_the_default_engine_reports_failures_that_nobody_saw(tmp_path):
    _, errors = run_script(
        tmp_path,
        "import mtc; mtc.task(lambda: 1 / 0)(); (f := open('f', 'w')).write('x')",
        code=1,
    )
    assert (tmp_path / "f").read_text() == "x"
    assert "WorkflowFailed" in errors and "ZeroDivisionError" in errors


@pytest.mark.gpu
def test_a_script_may_start_cuda_first_and_pass_cupy_arrays(tmp_path):
    script = """
        import cupy, mtc
        x = cupy.arange(6, dtype="i4").reshape(2, 3).T
        source = "__global__ void k(const int* x, int* y) { *y = x[1]; }"
        k = mtc.kernel(source, block=1, out={"y": ()})
        print(k(x).result(), k.map(x).result(), mtc.current_engine().report().devices)
    """
    assert run_script(tmp_path, script)[0] == "3 [3 4 5] {'cuda:0': 8}\n"


def test_importing_mtc_loads_nothing_heavy(tmp_path):
    script = f"""
        import sys, mtc
        with mtc.Engine():
            {KERNEL}(1).result()
        print(sorted(sys.modules.keys() & {{"cupy", "dask", "parsl", "pandas", "numba"}}))
    """
    assert run_script(tmp_path, script)[0] == "[]\n"


def test_tasks_come_from_a_module_beside_the_script_whatever_the_directory(tmp_path):
    module = """
        import numpy as np, mtc
        rng = np.random.default_rng(0)
        class Point:
            pass
        def draw(x):
            return rng.random()
        @mtc.task
        def make():
            return Point()
    """
    write_script(tmp_path, module, "beside.py")
    script = """
        import os, mtc, beside
        os.chdir("/")
        print(type(beside.make().result()) is beside.Point)
        print(len(set(mtc.task(beside.draw).map(range(1000)).result())))
    """
    assert run_script(tmp_path, script)[0] == "True\n1000\n"


def test_a_missing_compiler_comes_with_the_remedy(tmp_path):
    script = f"import mtc; {KERNEL}(1).result()"
    hidden = {"CXX": "/missing/c++", "CUDA_VISIBLE_DEVICES": "", "MTC_CACHE_DIR": str(tmp_path)}
    errors = run_script(tmp_path, script, code=1, **hidden)[1]
    assert "CompileError" in errors and "CXX" in errors


BUSY = """
    import subprocess, sys, time, mtc
    @mtc.task  # Before any signal: Python may swallow one that comes during an import.
    def stuck(x):
        child = subprocess.Popen(["sleep", "600"])
        print("running", flush=True)
        child.wait()
    {opening}
        print("starting", flush=True)
        futures = stuck.map(range(9))
        {waiting}
"""
PHASES = {
    "start-up": ("with mtc.Engine(gpus=0):", "futures.result()", "starting"),
    "waiting": ("with mtc.Engine(gpus=0):", "futures.result()", "running"),
    "closing": ("with mtc.Engine(gpus=0):", "pass", "running"),
    "submitting": ("with mtc.Engine(gpus=0):", "while True: mtc.task(abs)(futures[0])", "running"),
    "default engine at exit": ("if True:", "pass", "running"),
    "default engine": ("if True:", "futures.result()", "running"),
}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(("opening", "waiting", "cue"), PHASES.values(), ids=PHASES)
def test_a_signal_ends_everything(tmp_path, ending, opening, waiting, cue):
    temporary = tmp_path / "t"
    temporary.mkdir()
    script = start_script(
        tmp_path, BUSY.format(opening=opening, waiting=waiting), TMPDIR=str(temporary)
    )
    with script:
        while cue not in script.stdout.readline():
            assert script.poll() is None
        family = psutil.Process(script.pid).children(recursive=True)
        script.send_signal(ending)
        assert script.wait(timeout=20) in (-ending, 128 + ending)

    def gone(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    eventually(lambda: all(map(gone, family)) and not os.listdir(temporary))


def test_interrupting_result_in_a_notebook_cancels_nothing():
    manager = pytest.importorskip("jupyter_client.manager")
    kernel, client = manager.start_new_kernel(kernel_name="python3")
    printed = []

    def cell(code):
        def hear(message):
            printed.append(message["content"].get("text", ""))

        return client.execute_interactive(code, output_hook=hear, timeout=60)["content"]["status"]

    try:
        cell("import time, mtc\nengine = mtc.Engine(gpus=0, progress=False).start()")
        cell("def slow(x):\n time.sleep(1.5); return x + 1\nfuture = mtc.task(slow)(1)")
        client.execute("future.result()", stop_on_error=False)
        time.sleep(0.5)
        kernel.interrupt_kernel()
        assert client.get_shell_msg(timeout=30)["content"]["ename"] == "KeyboardInterrupt"
        assert cell("print(future.result(), engine.report().tasks); engine.close()") == "ok"
        assert "2 1" in "".join(printed)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_large_arrays_need_neither_dev_shm_nor_many_descriptors(tmp_path):
    script = """
        import os, resource, numpy as np, mtc
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        before = set(os.listdir("/dev/shm"))
        with mtc.Engine(gpus=0):
            add = mtc.task(lambda x: x + 1)
            futures = [add(np.full(100_000, float(i))) for i in range(200)]
            results = [add(future).result() for future in futures]
            mine = [name for name in set(os.listdir("/dev/shm")) - before if "mtc" in name]
        print([int(result[-1]) for result in results] == list(range(2, 202)), mine)
    """
    assert run_script(tmp_path, script)[0] == "True []\n"
