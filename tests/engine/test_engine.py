import gc
import multiprocessing
import os
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import mtc
from mtc.engine import loop
from tests.kernels import square_kernel
from tests.scheduler.simulation import stored_rows
from tests.scripts import eventually

same = mtc.task(lambda x: x)
fail = mtc.task(lambda x: 1 / x)


def test_leaving_the_block_waits_and_results_stay_readable():
    with mtc.Engine(gpus=0) as engine:
        slow, large = mtc.task(time.sleep)(0.1), same(np.ones(300_000))
    assert slow.done() and large.result().sum() == 300_000
    assert engine.report().tasks == 2
    assert "closed" in repr(engine)


def test_an_engine_leaves_no_process_thread_or_file_open():
    def held():
        gc.collect()
        me = psutil.Process()
        return len(me.children()), me.num_fds(), threading.active_count()

    def run():
        with mtc.Engine(gpus=0):
            same(same(np.ones(300_000))).result()

    run()
    time.sleep(0.1)
    before = held()
    run()
    eventually(lambda: all(now <= then for now, then in zip(held(), before, strict=True)), 5)


def test_a_failure_that_nobody_looked_at_is_raised_at_the_end():
    with (
        pytest.raises(mtc.WorkflowFailed, match=r"(?s)<lambda>\(0\).*looked at: 2") as caught,
        mtc.Engine(gpus=0),
    ):
        fail.map([1, 0, 0])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with mtc.Engine(gpus=0) as engine:
        same(fail(0)).exception()
        fail.map([0, 0]).exceptions()
    assert engine.report().failed == 4


def test_the_notebook_lifetime():
    engine = mtc.Engine(gpus=0, cpus=1).start()
    assert mtc.current_engine() is engine
    first = same(1)
    engine.wait()
    stuck = mtc.task(time.sleep).map([600, 600])
    with pytest.raises(TimeoutError):
        engine.wait(timeout=0.05)
    engine.close(cancel=True)
    engine.close()
    assert first.result() == 1
    with pytest.raises(CancelledError):
        stuck.result()
    with pytest.raises(RuntimeError, match="runs once"):
        engine.start()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"cpus": 0}, ValueError, "cpus must be a whole number"),
        ({"cpus": 10**9}, ValueError, "cpus"),
        ({"slots": "4"}, ValueError, "slots"),
        ({"gpus": -1}, ValueError, "gpus"),
        ({"gpus": [63]}, mtc.SiteError, "asks for GPU 63"),
        ({"verify": "yes"}, ValueError, "verify"),
        ({"faults": 0.1}, TypeError, "Faults"),
        ({"faults": mtc.Faults(0.1, device="cpu0")}, mtc.SiteError, "Did you mean 'cpu:0'"),
    ],
)
def test_bad_settings_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        mtc.Engine(**arguments).start()


def test_a_task_that_asks_for_a_missing_gpu_fails():
    with mtc.Engine(gpus=0):
        assert isinstance(square_kernel(on="gpu")(1).exception(), mtc.SiteError)
        assert square_kernel(on="any")(1).result() == 2


def test_many_threads_submit_at_once():
    step = mtc.kernel("__global__ void k(int x, int* y) { *y = x + 1; }", block=1, out={"y": ()})

    def chain(x):
        for turn in range(3000):
            x = step(x) if turn % 500 else same(step(x))
        return x.result()

    with mtc.Engine(gpus=0), ThreadPoolExecutor(8) as threads:
        assert list(threads.map(chain, range(8))) == list(range(3000, 3008))


def _in_child(future, queue):
    with pytest.raises(RuntimeError, match="parent"):
        future.result()
    with mtc.Engine(gpus=0, cpus=1):
        queue.put(same(5).result())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_never_touches_its_parents_engine(tmp_path):
    context = multiprocessing.get_context("fork")
    with mtc.Engine(gpus=0) as engine:
        same(0).result()
        pending, queue = mtc.task(lambda: eventually((tmp_path / "go").exists))(), context.Queue()
        child = context.Process(target=_in_child, args=(pending, queue))
        child.start()
        assert queue.get(timeout=30) == 5
        child.join()
        (tmp_path / "go").touch()
        assert pending.result()
    assert (child.exitcode, engine.report().tasks) == (0, 2)


def test_dropped_values_are_freed():
    with mtc.Engine(gpus=0) as engine:
        futures = [square_kernel()(x) for x in range(50_000)]
        kept = futures[::5000]
        engine.wait()
        del futures
        engine.wait()
        assert stored_rows(engine._loop.store) < 3000
        assert [future.result() for future in kept] == [x * x + 1 for x in range(0, 50_000, 5000)]


def test_submission_pauses_while_the_engine_is_behind_but_flows_do_not(monkeypatch):
    monkeypatch.setattr(loop, "MOST_PENDING_CALLS", 5000)
    burst = mtc.flow(lambda: mtc.gather([square_kernel()(x) for x in range(20_000)]))
    with mtc.Engine(gpus=0) as engine:
        gate, most = mtc.task(time.sleep)(0.5), 0
        for _ in range(30_000):
            same(gate)
            most = max(most, engine._loop.scheduler.graph.unsettled)
        assert most <= 5000 + 4097
        assert len(burst().result()) == 20_000


def test_a_task_that_ends_its_worker_fails_alone():
    risky = mtc.task(
        lambda x: os._exit(3) if x == 500 else os.kill(os.getpid(), 9) if x == 900 else x
    )
    with mtc.Engine(gpus=0):
        results = risky.map(range(2000))
        errors = results.exceptions()
        assert results[1000:].result() == list(range(1000, 2000))
    assert list(errors) == [500, 900]
    assert "(500) crashed its worker" in str(errors[500]) and "code 3" in str(errors[500])
    assert "memory" in str(errors[900])


def test_a_restart_budget_ends_a_map_in_which_every_call_crashes():
    with mtc.Engine(gpus=0) as engine:
        errors = mtc.task(os._exit).map([1] * 10_000).exceptions()
        assert same(1).result() == 1
    assert {type(error) for error in errors.values()} == {mtc.DeviceFault}
    assert 9950 < sum("never tried" in str(error) for error in errors.values()) <= 9990
    assert engine.report().restarts < 40


def test_lost_device_state_is_an_error_and_not_a_fresh_start():
    count = mtc.kernel(
        "__device__ int n; __global__ void count(int* y) { *y = ++n; }", block=1, out={"y": ()}
    )
    with mtc.Engine(gpus=0, cpus=1):
        assert count().result() == 1
        mtc.task(os._exit)(1).exception()
        assert "variables were lost" in str(count().exception())
