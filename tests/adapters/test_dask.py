import operator
import os
import time
import traceback
import weakref

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.task_spec import Alias, DataNode, GraphNode, List, Task, TaskRef

import mtc
from tests.scheduler.simulation import stored_rows


@pytest.fixture
def get(cpu_engine):
    with dask.config.set(scheduler=cpu_engine.get):
        yield cpu_engine.get


def test_graphs_of_tuples(get):
    graph = {
        "x": 1,
        "data": np.arange(3),
        ("y", 0): (operator.add, "x", (abs, -10)),
        "z": (sum, ["x", ("y", 0)]),
        "alias": "z",
        "list": ["x", "alias", "text"],
        "unused": (operator.truediv, 1, 0),
    }
    keys = [["x", ("y", 0)], "alias", ["list"], []]
    assert get(graph, keys) == dask.get(graph, keys) == ((1, 11), 12, ([1, 12, "text"],), ())
    assert get(graph, ("y", 0), num_workers=3) == 11
    assert get(graph, "data").tolist() == [0, 1, 2]
    assert get({}, []) == ()


def test_graphs_of_task_objects(get):
    parts = [Task(f"part-{n}", pow, Alias("base"), exp=DataNode(None, n)) for n in range(10)]
    total = Task("total", sum, List(*(part.ref() for part in parts)), start=TaskRef("part-0"))
    nodes = [DataNode("base", np.array([2, 3])), *parts, total]
    assert get({node.key: node for node in nodes}, "total").tolist() == [1024, 29525]


@pytest.mark.parametrize("copies", [1, 20])
def test_each_part_of_a_fused_node_runs_once(get, copies):
    def fused(n):
        made = Task("made", list, TaskRef("text"))
        left = Task("left", lambda items, extra: items.append(extra), made.ref(), extra=n)
        both = Task("both", lambda _, items: items, left.ref(), made.ref())
        return Task.fuse(both, left, made, key=("fused", n))

    graph = {node.key: node for node in map(fused, range(copies))}
    keys = list(graph)
    graph["text"] = Task("text", str.lower, "AB")
    assert get(graph, keys) == tuple(["a", "b", n] for n in range(copies))


def test_a_long_fused_chain(get):
    links = [Task(("link", n + 1), operator.add, TaskRef(("link", n)), 1) for n in range(2000)]
    assert get({("link", 0): 5, "end": Task.fuse(*links, key="end")}, "end") == 2005


def test_a_fused_node_frees_its_parts_as_it_goes(get):
    first = Task("first", np.zeros, 3)
    watched = Task("watched", weakref.ref, first.ref())
    gone = Task("gone", lambda reference: reference() is None, watched.ref())
    assert get({"gone": Task.fuse(first, watched, gone)}, "gone") is True


def test_a_kind_of_node_of_the_users_own(get):
    class Doubling(GraphNode):
        def __init__(self, key, source):
            self.key, self.source, self._dependencies = key, source, frozenset([source])

        def __call__(self, values):
            return 2 * values[self.source]

    assert get({"x": (abs, -4), "y": Doubling("y", "x")}, "y") == 8


def test_bad_graphs_are_refused(get):
    with pytest.raises(KeyError, match="'y' is not a key"):
        get({"x": 1}, "y")
    with pytest.raises(KeyError, match="'y' is not a key"):
        get({"x": Task("x", abs, TaskRef("y"))}, "x")
    with pytest.raises(RuntimeError, match="Cycle"):
        get({"x": (abs, "y"), "y": (abs, "x")}, "x")


def test_delayed(get):
    level = [dask.delayed(operator.neg)(x) for x in range(64)]
    while len(level) > 1:
        level = [a + b for a, b in zip(level[::2], level[1::2], strict=True)]
    pid = dask.delayed(os.getpid)()
    [values] = dask.compute({"total": level[0], "pid": pid, "plain": 1})
    assert values["total"] == -sum(range(64))
    assert values["pid"] != os.getpid()


def test_nodes_that_change_their_arguments_do_not_affect_each_other(get):
    def grow(items):
        items.append(0)
        return len(items)

    shared = dask.delayed(list)("ab")
    assert dask.compute(*(dask.delayed(grow)(shared) for _ in range(20))) == (3,) * 20


def test_a_seeded_generator_gives_the_draws_that_dask_gives(get):
    seeded, draw = np.random.default_rng(0), lambda generator: generator.random()
    expected = np.random.default_rng(0).random()
    for argument in (seeded, DataNode(None, seeded), TaskRef("data")):
        graph = {n: Task(n, draw, argument) for n in range(10)} | {"data": DataNode("data", seeded)}
        assert get(graph, list(range(10))) == (expected,) * 10
        assert get(graph, 0) == expected


def test_arrays(get):
    x = da.random.default_rng(0).normal(size=(120, 120), chunks=30)
    y = da.from_array(np.arange(120.0), chunks=50)
    results = [
        (x @ x.T + y).mean(axis=0),
        x.rechunk((120, 7))[::3].cumsum(axis=1),
        x.map_overlap(lambda block: np.roll(block, 1, 0), depth=1, boundary="reflect"),
        da.linalg.qr(x.rechunk((30, 120))[:, :10])[1],
        x.persist().std(),
    ]
    expected = dask.compute(*results, scheduler="sync")
    for ours, theirs in zip(dask.compute(*results), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_bags(get):
    words = db.from_sequence(range(1000), npartitions=10).map(lambda x: f"w{x % 7}")
    assert dict(words.frequencies()) == {f"w{n}": len(range(n, 1000, 7)) for n in range(7)}
    groups = words.filter(lambda word: word < "w2").groupby(lambda word: word)
    assert {word: len(group) for word, group in groups} == {"w0": 143, "w1": 143}


@pytest.mark.parametrize("shuffle", ["disk", "tasks"])
def test_dataframes(get, shuffle):
    frame = pd.DataFrame({"key": np.arange(1000) * 7 % 13, "value": np.arange(1000.0)})
    lazy = dd.from_pandas(frame, npartitions=8)
    with dask.config.set({"dataframe.shuffle.method": shuffle}):
        means = lazy.groupby("key").value.mean().compute()
        joined = lazy.merge(lazy.rename(columns={"value": "other"}), on="key").other.sum().compute()
        indexed = lazy.set_index("key").compute()
    pd.testing.assert_series_equal(means.sort_index(), frame.groupby("key").value.mean())
    assert joined == frame.merge(frame, on="key").value_y.sum()
    assert indexed.index.tolist() == sorted(frame.key)


def test_a_failure_is_raised_as_itself_at_once_and_only_once(tmp_path):
    def await_files(*names):
        while not all((tmp_path / name).exists() for name in names):
            time.sleep(0.005)

    def hold(name):
        (tmp_path / name).touch()
        await_files("raised")

    def fail():
        await_files("good", "bad")
        raise LookupError("no luck") from OSError("the cause")

    first = dask.delayed(fail)() + 1
    later = dask.delayed(lambda: hold("bad") or 1 / 0)() + 1
    good = dask.delayed(hold)("good")
    unstarted = [dask.delayed(lambda *_: (tmp_path / "ran").touch())(good, n) for n in range(3)]
    with mtc.Engine(cpus=3, gpus=0) as engine:
        with pytest.raises(LookupError, match="no luck") as caught:
            dask.compute(first, later, unstarted, scheduler=engine.get)
        (tmp_path / "raised").touch()
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "fail"
    assert isinstance(caught.value.__cause__, OSError)
    assert not (tmp_path / "ran").exists()


def test_nodes_do_not_each_become_a_task():
    graph = {f"own{n}": (lambda n=n: n,) for n in range(200)}
    graph |= {("negated", n): (operator.neg, f"own{n}") for n in range(200)}
    graph |= {("nested", n): (abs, (int, ("negated", n))) for n in range(200)}
    with mtc.Engine(cpus=2, gpus=0) as engine:
        assert engine.get(graph, [("nested", n) for n in range(200)]) == tuple(range(200))
    counts = {name: part["tasks"] for name, part in engine.report().by_task.items()}
    assert counts == {"dask": 200, "neg": 200, "nested": 200}


def test_intermediate_values_are_freed():
    """Each link is too slow to share a bundle with the next, so its value visits the driver."""

    def link(value):
        time.sleep(0.03)
        return value + 1

    chain, held = dask.delayed(np.zeros)(1000), []
    for _ in range(30):
        chain = dask.delayed(link)(chain)
    with mtc.Engine(cpus=1, gpus=0) as engine:
        put = engine._loop.store.put

        def counting_put(*arguments):
            put(*arguments)
            held.append(stored_rows(engine._loop.store))

        engine._loop.store.put = counting_put
        assert chain.compute(scheduler=engine.get)[0] == 30
    assert len(held) > 10
    assert max(held) < 6


@pytest.mark.parametrize("count", [1, 20])
def test_a_journal_restores_nodes_only_if_their_functions_are_unchanged(tmp_path, count):
    def run(function):
        graph = {("y", n): (abs, (function, n)) for n in range(count)}
        with mtc.Engine(cpus=1, gpus=0, journal=tmp_path / "journal") as engine:
            values = engine.get(graph, list(graph))
        return values[-1], engine.report().restored

    assert run(lambda n: n + 1) == (count, 0)
    assert run(lambda n: n + 1) == (count, count)
    assert run(lambda n: n + 2) == (count + 1, 0)


@pytest.mark.parametrize("count", [3, 20])
def test_a_captured_generator_gives_each_node_other_draws(get, count):
    generator = np.random.default_rng(0)
    draw = dask.delayed(lambda _: generator.random())
    assert len(set(dask.compute(*map(draw, range(count))))) == count
