import asyncio
import concurrent.futures as standard
import functools
import itertools
import math
import operator
import os
import random
import threading
import time
import traceback

import numpy as np
import pytest

import mtc
from tests.adapters.interrupting import errors_after_ctrl_c
from tests.scheduler.simulation import stored_rows
from tests.scripts import eventually, run_script


@pytest.fixture
def executor(cpu_engine):
    with cpu_engine.executor() as executor:
        yield executor


@pytest.fixture
def gate(tmp_path):
    """`gate.hold` is a function that runs until the test calls `gate.open()`."""
    opened = tmp_path / "opened"

    def hold(value=None):
        (tmp_path / f"held-{os.getpid()}").touch()
        while not opened.exists():
            time.sleep(0.005)
        return value

    class Gate:
        open = opened.touch

        @staticmethod
        def block_both_workers(executor):
            futures = [executor.submit(hold) for _ in range(2)]
            eventually(lambda: len(list(tmp_path.glob("held-*"))) == 2)
            return futures

    Gate.hold = staticmethod(hold)
    yield Gate
    opened.touch()


def test_futures_work_with_the_standard_library(executor, gate):
    slow = executor.submit(gate.hold, "slow")
    quick = [executor.submit(pow, base, exp=2) for base in range(500)]
    assert isinstance(executor, standard.Executor)
    assert isinstance(slow, standard.Future)
    assert {future.result() for future in standard.as_completed(quick)} == {
        base**2 for base in range(500)
    }
    assert standard.wait([slow, *quick], timeout=0.01).not_done == {slow}
    with pytest.raises(TimeoutError):
        slow.result(0.01)
    gate.open()
    assert slow.result() == "slow"
    assert executor.submit(os.getpid).result() != os.getpid()


def test_asyncio(executor):
    async def main():
        loop = asyncio.get_running_loop()
        with pytest.raises(ValueError, match=r"math domain|nonnegative"):
            await loop.run_in_executor(executor, math.sqrt, -1)
        rounded = functools.partial(round, ndigits=1)
        return await asyncio.gather(
            *(loop.run_in_executor(executor, rounded, x) for x in (0.14, 2))
        )

    assert asyncio.run(main()) == [0.1, 2]


def test_every_kind_of_callable_sees_its_state_at_the_call(executor):
    class Scale:
        def __init__(self):
            self.factors = np.ones(100_000)

        def __call__(self, x):
            return self.factors[0] * x

        def shifted(self, x, by):
            return self(x) + by

    scale, seen, futures = Scale(), [], []
    for factor in range(20):
        scale.factors[0] = factor
        seen.append(0)
        futures += [
            executor.submit(scale, 2),
            executor.submit(functools.partial(scale.shifted, by=1), 2),
            executor.submit(seen.count, 0),
            executor.submit(lambda: factor),  # noqa: B023
        ]
    expected = [value for f in range(20) for value in (2 * f, 2 * f + 1, f + 1, f)]
    assert [future.result() for future in futures] == expected
    assert executor.submit(np.add, 1, 2).result() == 3
    assert executor.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}
    assert executor.submit(dict.fromkeys, "a").result() == {"a": None}
    assert executor.submit(operator.itemgetter(1), "ab").result() == "b"


def test_a_decorator_may_supply_arguments(executor):
    def supplying(function):
        return functools.wraps(function)(lambda x: function(x, 10))

    assert executor.submit(supplying(lambda x, y: x + y), 1).result() == 11


def test_a_captured_generator_draws_afresh_for_each_call(executor):
    generator = np.random.default_rng(0)
    repeated = [[draw] * 20 for draw in (random.Random(0).random, lambda: generator.random())]
    for draws in (*repeated, [lambda: generator.random() for _ in range(20)]):
        futures = [executor.submit(draw) for draw in draws]
        assert len({future.result() for future in futures}) == 20


def test_mtc_tasks_run_as_they_are(executor):
    source = "__global__ void f(int x, int* twice, int* next) { *twice = 2 * x; *next = x + 1; }"
    kernel = mtc.kernel(source, block=1, out={"twice": (), "next": ()})
    assert executor.submit(kernel, 4).result() == (8, 5)
    assert list(executor.map(kernel, range(100))) == [(2 * x, x + 1) for x in range(100)]


def test_calls_share_bundles_and_keep_their_functions_name():
    with mtc.Engine(cpus=2, gpus=0) as engine:
        executor = engine.executor()
        futures = [executor.submit(functools.partial(math.hypot, x), 0) for x in range(5000)]
    assert all(future.done() for future in futures)
    assert engine.report().by_task["hypot"]["tasks"] == 5000
    assert engine.report().bundles < 2500
    with pytest.raises(RuntimeError, match="not running"):
        executor.submit(abs, 1)


def test_failures_go_to_their_futures_and_no_further():
    def fail(key):
        return {}[key]

    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    with mtc.Engine(cpus=2, gpus=0) as engine, engine.executor() as executor:
        unread = [executor.submit(fail, key) for key in "ab"]
        executor.map(fail, "cd")
        error = executor.submit(fail, "e").exception()
        assert isinstance(error, KeyError)
        assert traceback.extract_tb(error.__traceback__)[-1].name == "fail"
        assert isinstance(executor.submit(os._exit, 3).exception(), mtc.DeviceFault)
        assert isinstance(executor.submit(Unloadable).exception(), ValueError)
        assert "pickled" in str(executor.submit(id, threading.Lock()).exception())
        assert isinstance(executor.submit(fail).exception(), TypeError)
        assert isinstance(executor.submit("no function").exception(), TypeError)
    assert [future.exception().args for future in unread] == [("a",), ("b",)]


def test_cancel(executor, gate, tmp_path):
    running = gate.block_both_workers(executor)
    waiting, heard = executor.submit((tmp_path / "ran").touch), []
    waiting.add_done_callback(heard.append)
    assert all(future.running() and not future.cancel() for future in running)
    assert eventually(waiting.cancel)
    assert waiting.cancel() and waiting.cancelled() and not waiting.running()
    assert standard.wait([waiting], 30).done == {waiting}
    with pytest.raises(standard.CancelledError):
        waiting.result()
    gate.open()
    executor.shutdown()
    assert heard == [waiting]
    assert not (tmp_path / "ran").exists()
    assert not any(future.running() or future.cancel() for future in running)


def test_shutdown_waits_for_calls_maps_and_callbacks(cpu_engine, tmp_path):
    def touch_late(name):
        time.sleep(0.1)
        (tmp_path / name).touch()

    with cpu_engine.executor() as executor:
        executor.submit(touch_late, "call").add_done_callback(lambda _: touch_late("callback"))
        executor.map(touch_late, ["first", "second"])
    assert len(list(tmp_path.iterdir())) == 4
    for start in (executor.submit, executor.map):
        with pytest.raises(RuntimeError, match="after shutdown"):
            start(abs, [1])
    assert cpu_engine.executor().submit(abs, -1).result() == 1


def test_shutdown_cancels_its_own_waiting_calls_only(cpu_engine, executor, gate):
    running = gate.block_both_workers(executor)

    def never_timed(_):  # So none is sent to wait behind a running call.
        pass

    waiting = [executor.submit(never_timed, row) for row in range(50)]
    rows, other = executor.map(never_timed, range(50)), cpu_engine.executor().submit(abs, -1)
    executor.shutdown(wait=False, cancel_futures=True)
    assert all(future.cancelled() for future in waiting)
    gate.open()
    assert [future.result() for future in (*running, other)] == [None, None, 1]
    with pytest.raises(standard.CancelledError):
        list(rows)


def test_closing_the_engine_cancels_the_futures(gate):
    engine = mtc.Engine(cpus=1, gpus=0).start()
    futures = [engine.executor().submit(gate.hold) for _ in range(3)]
    engine.close(cancel=True)
    assert all(future.cancelled() for future in standard.as_completed(futures, 30))


def test_map_takes_what_the_standard_one_takes(executor):
    assert list(executor.map(abs, range(-50_000, 0), chunksize=7)) == list(range(50_000, 0, -1))
    assert list(executor.map(operator.mul, "abc", itertools.count(1))) == ["a", "bb", "ccc"]
    assert list(executor.map(operator.add, [1, 2, 3], range(2))) == [1, 3]
    assert list(executor.map(len, ([1], [2, 3]))) == [1, 2]
    assert list(executor.map(functools.partial(max, [1], [2]), [[0], [3]])) == [[2], [3]]
    assert list(executor.map(abs, [])) == list(executor.map(abs)) == []


def test_map_yields_early_rows_early_and_times_out(executor, gate):
    hold = gate.hold
    rows = executor.map(lambda x: hold() if x else x, [0, 1], timeout=2)
    assert next(rows) == 0
    with pytest.raises(TimeoutError):
        next(rows)
    gate.open()


def test_a_failed_row_is_raised_in_its_place_and_cancels_the_rest():
    with mtc.Engine(cpus=2, gpus=0) as engine, engine.executor() as executor:
        rows = executor.map(lambda x: time.sleep(0.05 * x) or 1 / x, [0.5, 0.25, 0, 0] + [1] * 500)
        assert [next(rows), next(rows)] == [2, 4]
        with pytest.raises(ZeroDivisionError):
            next(rows)
    assert engine.report().cancelled > 250


def test_flows_and_callbacks_may_wait_for_the_executor(cpu_engine):
    executor, answers = cpu_engine.executor(), []

    @mtc.flow
    def total():
        futures = [executor.submit(abs, -x) for x in range(5)]
        return sum(future.result() for future in standard.as_completed(futures))

    def finish(_):
        answers.append(later.result())
        executor.shutdown()
        answers.append("shut down")

    assert total().result(30) == 10
    later = executor.submit(lambda: time.sleep(0.4) or "later")
    executor.submit(time.sleep, 0.1).add_done_callback(finish)
    eventually(lambda: answers == ["later", "shut down"])


def test_threads_submit_to_the_executors_own_engine(cpu_engine, executor):
    def total(start):
        futures = [executor.submit(abs, -x) for x in range(start, start + 500)]
        return sum(future.result() for future in futures)

    with mtc.Engine(cpus=1, gpus=0) as other, standard.ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(total, range(0, 4000, 500))) == sum(range(4000))
    assert other.report().tasks == 0


def test_finished_calls_leave_nothing_in_the_engine():
    with mtc.Engine(cpus=2, gpus=0) as engine, engine.executor() as executor:
        futures = [executor.submit(bytes, 1000) for _ in range(100)]
        assert len(list(executor.map(bytes, [1000] * 100))) == 100
        standard.wait(futures)
        eventually(lambda: not stored_rows(engine._loop.store))


def test_the_default_engine_finishes_calls_at_exit(tmp_path):
    script = """
        import time
        import mtc
        mtc.Executor().submit(time.sleep, 0.2).add_done_callback(lambda _: print("done"))
        """
    assert run_script(tmp_path, script)[0] == "done\n"


def test_an_interruption_does_not_wait_for_the_calls(tmp_path):
    script = """
        import time
        import mtc
        with mtc.Engine(cpus=2, gpus=0) as engine, engine.executor() as executor:
            futures = [executor.submit(time.sleep, 600) for _ in range(10)]
            print("submitted", flush=True)
            futures[0].result()
        """
    assert "KeyboardInterrupt" in errors_after_ctrl_c(tmp_path, script)


def test_a_method_of_an_object_that_is_used_once_keeps_its_seed(executor):
    class Walker:
        def __init__(self):
            self.generator = np.random.default_rng(0)

        def step(self):
            return self.generator.random()

    assert [executor.submit(Walker().step).result() for _ in range(2)] == [Walker().step()] * 2
