import asyncio
import operator
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import mtc
from tests.kernels import square_kernel
from tests.scripts import eventually

pytestmark = pytest.mark.usefixtures("cpu_engine")

add = mtc.task(operator.add)


def test_a_flow_loops_until_it_converges():
    improve = mtc.task(lambda x: (x + 2 / x) / 2)

    @mtc.flow
    def root(x):
        return x if abs(x * x - 2) < 1e-12 else root(improve(x))

    assert root.map([1.0, 100.0]).result() == pytest.approx([2**0.5] * 2)


def test_a_flow_branches_and_recurses():
    @mtc.flow
    def fibonacci(n):
        return n if n < 2 else add(fibonacci(n - 1), fibonacci(n - 2))

    assert fibonacci(add(6, 6)).result() == 144


def test_a_flow_may_recurse_ten_thousand_deep():
    @mtc.flow
    def count_down(n):
        return count_down(n - 1) if n else square_kernel()(3)

    assert count_down(10_000).result() == 10


def test_a_flow_returns_futures_inside_containers():
    @mtc.flow
    def spread(n):
        return {"many": square_kernel().map(range(n)), "pair": (add(n, 1), "text")}

    result = spread(3).result()
    assert (result["many"].tolist(), result["pair"]) == ([1, 2, 5], (4, "text"))
    assert square_kernel().map(spread(2)["many"].rows(2)).result().tolist() == [2, 5]


def test_a_flow_gets_copies_of_data_and_other_objects_themselves():
    lock, items = threading.Lock(), [SimpleNamespace(array=np.zeros(2))]

    @mtc.flow
    def use(task, items, given):
        return given is lock, task(items[0].array.sum(), 1)

    future = use(add, items, lock)
    items[0].array += 5
    assert future.result() == (True, 1)


def test_flows_may_wait_for_each_other():
    @mtc.flow
    def nested(n):
        return nested(n - 1).result() + 1 if n else add(0, 0)

    assert nested.map([3, 20]).result() == [3, 20]


def test_errors_in_and_behind_a_flow():
    assert isinstance(mtc.flow(lambda: 1 / 0)().exception(), ZeroDivisionError)
    behind = mtc.flow(lambda: add(1, "a"))().exception()
    assert (type(behind), type(behind.__cause__)) == (mtc.DependencyFailed, TypeError)


def test_flows_see_committed_values_only_and_keep_their_stage():
    seen = []
    look = mtc.flow(lambda x: seen.append(x) or square_kernel()(0))
    with mtc.Engine(gpus=0, faults=mtc.Faults(0.1)) as engine, mtc.stage("inner"):
        look.map(square_kernel().map(range(300)))
    assert sorted(seen) == [x * x + 1 for x in range(300)]
    assert engine.report().tasks == 900
    assert list(engine.report().stages) == ["inner"]


@pytest.mark.parametrize(
    "value",
    [
        pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]}, pd.date_range("2020", periods=2)),
        pd.Series([1, None], dtype="Int64"),
        np.ma.masked_equal([1, 2], 2),
        np.float32,
        [SimpleNamespace(nbytes=len), np.ndarray],
    ],
)
def test_a_flow_takes_tables_and_classes(value):
    assert mtc.flow(lambda given: repr(given))(value).result() == repr(value)


def test_a_flow_gets_its_own_copy_of_a_table_and_may_hand_on_a_per_worker_object():
    @mtc.flow
    def spoil(table, offset):
        table.iloc[0, 0] = 5
        return add(table.a.sum(), offset)

    table = pd.DataFrame({"a": [1, 2]})
    assert spoil(table, mtc.per_worker(int, 10)).result() == 17
    assert table.a.tolist() == [1, 2]


def test_flows_may_wait_for_each_other_in_depth_and_with_await():
    @mtc.flow
    def depth(n):
        async def below():
            return await depth(n - 1)

        return n and 1 + (depth(n - 1).result() if n % 10 else asyncio.run(below()))

    assert depth(100).result(60) == 100


@pytest.mark.parametrize("form", [lambda rows: rows, lambda rows: mtc.gather(list(rows))])
def test_cancelling_a_flow_reaches_the_map_that_it_returned(form, tmp_path):
    go = tmp_path / "go"
    with mtc.Engine(gpus=0, cpus=1) as engine:
        waiting = mtc.task(lambda: eventually(go.exists))()
        future = mtc.flow(lambda: form(mtc.task(repr).map([waiting] * 20)))()
        mtc.flow(lambda: None)().result()  # Flows run in turn, so that one has returned.
        assert future.cancel()
        go.touch()
    assert engine.report().cancelled == 21
