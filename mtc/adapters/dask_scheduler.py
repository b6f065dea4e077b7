"""An engine as a scheduler for Dask's graphs and collections."""

from __future__ import annotations

import collections
import functools
from collections.abc import Hashable, Mapping
from typing import Any, TypeGuard

from dask._task_spec import Alias, DataNode, GraphNode, Task, TaskRef, convert_legacy_graph, cull
from dask.core import flatten
from dask.order import order
from dask.utils import key_split

from mtc.adapters.callables import Caller, invoker
from mtc.engine.engine import Engine, current_engine
from mtc.language.function_arguments import Capture, Fixed
from mtc.language.future import Future
from mtc.language.waiting import wait
from mtc.model.errors import DependencyFailed
from mtc.model.indexing import ints
from mtc.model.packing import ATOMS, Packed
from mtc.model.values import OUTPUT_BITS

_WORTH_A_TASK = 8  # A function, or a prefix of keys, with fewer nodes gets no task of its own.
_MOST_ARGUMENTS = 32


class DaskScheduler:
    """`dask.compute(x, scheduler=engine.get)`. The whole graph is submitted at once."""

    def __init__(self, engine: Engine | None = None) -> None:
        self._engine = engine or current_engine()

    def __call__(self, graph: Any, keys: Any, **options: Any) -> Any:
        """The values of `keys`, nested as they are. Other schedulers' options are ignored."""
        if not isinstance(graph, Mapping):
            graph = graph.__dask_graph__()
        wanted = set(flatten([keys]))
        submission = _Submission(cull(convert_legacy_graph(dict(graph)), wanted), wanted)
        try:
            with self._engine.active():
                values = submission.submit()
            _raise_first_failure([value for value in values.values() if isinstance(value, Future)])
        except BaseException:
            if submission.calls:
                self._engine._loop.cancel(ints(submission.calls))
            raise
        return _nested(keys, values)


class _Submission:
    def __init__(self, nodes: dict[Any, GraphNode], wanted: set[Hashable]) -> None:
        self.calls: list[int] = []
        self._nodes = nodes
        self._caller = Caller()
        self._capture = Capture("A node of the graph", by_reference=False)
        self._values: dict[Hashable, Any] = {}  # Futures, or the graph's own data.
        self._uses = collections.Counter(wanted)
        self._uses.update(key for node in nodes.values() for key in node.dependencies)
        for key in self._uses.keys() - nodes.keys():
            raise KeyError(f"{key!r} is not a key in the graph")
        self._plain = {key: node for key, node in nodes.items() if _is_plain(node)}
        self._function_counts = collections.Counter(id(node.func) for node in self._plain.values())

    @functools.cached_property
    def _prefix_counts(self) -> collections.Counter[str]:
        return collections.Counter(map(key_split, self._nodes))

    def submit(self) -> dict[Hashable, Any]:
        """Returns the wanted keys' futures. The others are dropped, so their values are freed."""
        values, uses = self._values, self._uses
        # Earlier calls run first, and Dask's order keeps few values alive at a time.
        ranks = order(self._nodes)
        for key in sorted(self._nodes, key=ranks.__getitem__):
            node = self._nodes[key]
            values[key] = self._value_of(key, node)
            for needed in node.dependencies:
                uses[needed] -= 1
                if not uses[needed]:
                    del values[needed]
        return values

    def _value_of(self, key: Hashable, node: GraphNode) -> Any:
        if isinstance(node, Alias):
            return self._values[node.target]
        # Data that several nodes use becomes a call's value, so that it is pickled once.
        if isinstance(node, DataNode) and (self._uses[key] == 1 or type(node.value) in ATOMS):
            return node.value
        plain = self._plain.get(key)
        if plain is not None and self._function_counts[id(plain.func)] >= _WORTH_A_TASK:
            args = tuple(self._argument(value, place) for place, value in enumerate(plain.args))
            kwargs = {name: self._argument(value, name) for name, value in plain.kwargs.items()}
            future = self._caller.call(plain.func, args, kwargs)
        else:
            prefix = key_split(key)
            name = prefix if self._prefix_counts[prefix] >= _WORTH_A_TASK else "dask"
            inputs = {needed: self._values[needed] for needed in node.dependencies}
            future = invoker(name)(self._exactly(node, "node"), self._exactly(inputs, "inputs"))
        self.calls.append(future._ref >> OUTPUT_BITS)
        return future

    def _argument(self, value: Any, place: int | str) -> Any:
        if isinstance(value, TaskRef):
            value = self._values[value.key]
        elif isinstance(value, Alias):
            value = self._values[value.target]
        elif isinstance(value, DataNode):
            value = value.value
        return value if isinstance(value, Future) else self._exactly(value, place)

    def _exactly(self, value: Any, place: int | str) -> Any:
        """mtc reseeds a random generator that travels twice, but a graph must repeat its draws."""
        argument = self._capture.fix(value, place)
        if type(argument) is Fixed and type(argument.cell) is Packed:
            argument.cell = argument.cell._replace(reseed=False)
        return argument


def _is_plain(node: GraphNode) -> TypeGuard[Task]:
    """Whether it is one call of a function, whose arguments are data or other nodes' values."""
    if type(node) is not Task or node.has_subgraph() or len(node.args) > _MOST_ARGUMENTS:
        return False
    return not any(isinstance(value, Task) for value in (*node.args, *node.kwargs.values()))


def _raise_first_failure(futures: list[Future]) -> None:
    for future in wait(futures, return_when="FIRST_EXCEPTION").done:
        if (error := future.exception()) is not None:
            raise (error.__cause__ or error) if isinstance(error, DependencyFailed) else error


def _nested(keys: Any, values: Mapping[Hashable, Any]) -> Any:
    if isinstance(keys, list):
        return tuple(_nested(key, values) for key in keys)
    value = values[keys]
    return value.result() if isinstance(value, Future) else value
