import asyncio
import concurrent.futures
import operator
import threading
import time

import numpy as np
import pytest

import mtc
from tests.kernels import square_kernel
from tests.scripts import eventually

pytestmark = pytest.mark.usefixtures("cpu_engine")

same = mtc.task(lambda x: x)
add = mtc.task(operator.add)


@mtc.task
def fail(message):
    raise KeyError(message)


@pytest.fixture
def gate(tmp_path):
    """A future that is done once `gate.open()` has been called."""

    class Gate:
        future = mtc.task(lambda path: eventually(path.exists))(tmp_path / "open")
        open = (tmp_path / "open").touch

    yield Gate
    Gate.open()


def test_calls_start_without_anyone_waiting(tmp_path):
    future = mtc.task(lambda path: path.touch())(tmp_path / "ran")
    eventually((tmp_path / "ran").exists)
    eventually(future.done)


def test_timeouts_and_reprs_do_not_wait(gate):
    many = same.map([gate.future, 2])
    for waiting in (gate.future.result, gate.future.exception, many.result):
        with pytest.raises(TimeoutError):
            waiting(timeout=0.01)
    assert repr(gate.future) == "<Future of <lambda>: pending>"
    assert "of 2 done" in repr(many)
    gate.open()
    assert many.result() == [True, 2]
    assert repr(gate.future).endswith("done>")


def test_cancelling_a_waiting_call_fails_its_dependents_only(gate):
    waiting, other = same(gate.future), same(gate.future)
    dependent, many = same(waiting), add.map(gate.future, range(5))
    assert waiting.cancel() and waiting.cancelled() and waiting.done() and many[1:].cancel()
    with pytest.raises(concurrent.futures.CancelledError):
        waiting.result()
    assert isinstance(dependent.exception().__cause__, concurrent.futures.CancelledError)
    gate.open()
    assert (other.result(), many[0].result(), other.cancel()) == (True, 1, False)


def test_dependents_carry_the_root_cause():
    root = fail("lost")
    last = add(same(root), 1)
    with pytest.raises(mtc.DependencyFailed, match=r"needs fail\('lost'\).*KeyError") as caught:
        last.result()
    assert caught.value.__cause__ is root.exception()
    assert add(root, 2).exception().__cause__ is root.exception()
    assert same(3).result() == 3


def test_callbacks_run_once_and_may_call_and_wait(gate, caplog):
    seen = []
    gate.future.add_done_callback(lambda future: 1 / 0)
    gate.future.add_done_callback(lambda future: seen.append(add(future, 1).result()))
    gate.open()
    eventually(lambda: seen)
    gate.future.add_done_callback(lambda future: seen.append(threading.current_thread()))
    assert seen == [2, threading.current_thread()]
    assert "ZeroDivisionError" in caplog.text


def test_await():
    async def main():
        one, many = await asyncio.gather(add(1, 2), square_kernel().map(range(3)))
        with pytest.raises(KeyError):
            await fail("x")
        return one, many.tolist()

    assert asyncio.run(main()) == (3, [1, 2, 5])


def test_wait_and_as_completed(gate):
    quick, bad = same(1), fail("x")
    futures = [gate.future, quick, bad]
    assert gate.future not in mtc.wait(futures, return_when="FIRST_COMPLETED").done
    assert bad in mtc.wait(futures, return_when=concurrent.futures.FIRST_EXCEPTION).done
    quick.result()
    assert mtc.wait(futures, timeout=0.05) == ({quick, bad}, {gate.future})
    with pytest.raises(TimeoutError):
        list(mtc.as_completed(futures, timeout=0.05))
    completed = mtc.as_completed(futures * 2)
    assert {next(completed), next(completed)} == {quick, bad}
    gate.open()
    assert list(completed) == [gate.future]
    assert sorted(f.result() for f in mtc.as_completed(same.map(range(50)))) == list(range(50))


def test_items_and_rows():
    table = same({"a": np.arange(6).reshape(3, 2), "b": ["x", "y"]})
    assert table["b"][1].result() == "y"
    assert table["a"][1:, 0].result().tolist() == [2, 4]
    assert square_kernel().map(table["a"][:, 1].rows(3)).result().tolist() == [2, 10, 26]
    assert table["b"].rows(2).result() == ["x", "y"]
    assert same.map([{"k": 1}, {"k": 2}])["k"].result() == [1, 2]
    assert isinstance(table["c"].exception(), KeyError)
    assert "3 rows" in str(table["a"].rows(2).exceptions()[0])
    assert isinstance(fail("x")[0].exception(), KeyError)
    with pytest.raises(TypeError, match="rows"):
        list(table)


def test_indexing_a_future_array():
    squares = square_kernel().map(range(10))
    assert (len(squares), squares[-1].result(), squares["y"][2].result()) == (10, 82, 5)
    assert squares[7:1:-3].result().tolist() == [50, 17]
    assert squares[[3, 3, 0]].result().tolist() == [10, 10, 1]
    assert squares[np.arange(10) > 8].result().tolist() == [82]
    assert [future.result() for future in squares[:2]] == [1, 2]
    assert mtc.gather([squares[1], same("a")]).result() == [2, "a"]
    assert squares[0] in mtc.wait(squares).done
    assert mtc.gather([]).result() == []
    with pytest.raises(IndexError):
        squares[10]
    with pytest.raises(TypeError, match="int"):
        mtc.gather([1])


def test_a_map_raises_its_first_failed_row_and_keeps_the_rest():
    results = mtc.task(lambda x: 12 // (x % 4)).map(range(1, 10))
    with pytest.raises(ZeroDivisionError):
        results.result()
    assert list(results.exceptions()) == [3, 7]
    assert add.map(results, 1)[:3].result() == [13, 7, 5]


@pytest.mark.parametrize("count", [1, 2, 5, 8, 11])
def test_reduce_keeps_the_order(count):
    letters = "abcdefghijk"[:count]
    assert same.map(list(letters)).reduce(add).result() == letters


def test_reduce_uses_a_fixed_tree():
    pair = mtc.task(lambda a, b: (a, b))
    assert same.map(range(5)).reduce(pair).result() == (((0, 1), (2, 3)), 4)


def test_a_future_of_an_earlier_engine_stands_for_its_value():
    with mtc.Engine(gpus=0, cpus=1):
        old, many, table = same(3), same.map([1, 2]), same({"a": [4, 5]})
        fixed = mtc.task(lambda x, y: x + y).partial(x=old)
    assert table["a"].rows(2).result() == [4, 5]
    assert isinstance(table["b"][0].exception(), KeyError)
    assert square_kernel()(many[:1]).result() == 2
    assert add(old, 1).result() == fixed(1).result() == 4
    assert same([old, many]).result() == [3, [1, 2]]
    assert square_kernel()(old).result() == 10
    assert square_kernel().map(many).result().tolist() == [2, 5]


def test_higher_priority_goes_first(gate):
    stamp = mtc.task(lambda gate: time.monotonic())
    with mtc.Engine(gpus=0, cpus=1):
        start = mtc.task(time.sleep)(0.2)
        stamps = [stamp.options(priority=priority)(start) for priority in (0, 2, -1, 1)]
        assert np.argsort(mtc.gather(stamps).result()).tolist() == [1, 3, 0, 2]


def test_items_of_many_futures_are_picked_together(cpu_engine):
    pair = mtc.task(lambda x: (x, {"negated": [-x]}))
    firsts, seconds = zip(*((f[0], f[1]["negated"][0]) for f in map(pair, range(500))), strict=True)
    right, wrong = map(pair(1).__getitem__, (0, 2))
    assert mtc.gather(firsts).result() == list(range(500))
    assert mtc.gather(seconds).result() == [-x for x in range(500)]
    assert (right.result(), type(wrong.exception())) == (1, IndexError)
