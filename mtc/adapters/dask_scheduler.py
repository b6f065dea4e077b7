"""An engine as a scheduler for Dask's graphs and collections."""

from __future__ import annotations

import collections
import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from dask._task_spec import convert_legacy_graph  # It has no public name.
from dask.core import flatten
from dask.order import order
from dask.task_spec import Alias, DataNode, GraphNode, Task
from dask.utils import key_split

from mtc.adapters import recipes
from mtc.adapters.callables import invoker, named_task
from mtc.adapters.dask_nodes import Needed, Recipe
from mtc.engine.engine import Engine, current_engine
from mtc.language.base import TaskBase
from mtc.language.function_arguments import Capture, Fixed
from mtc.language.future import Future
from mtc.language.waiting import as_completed
from mtc.model.atoms import ATOMS
from mtc.model.errors import DependencyFailed
from mtc.model.indexing import ints
from mtc.model.packing import Packed
from mtc.model.values import OUTPUT_BITS

_WORTH_A_TASK = 8  # A layer, or a prefix of keys, with fewer nodes gets no task of its own.
_MOST_ARGUMENTS = 32
_SMALL_BYTES = 4096


class DaskScheduler:
    """`dask.compute(x, scheduler=engine.get)`. The whole graph is submitted at once."""

    def __init__(self, engine: Engine | None = None) -> None:
        self._engine = engine or current_engine()

    def __call__(self, graph: Any, keys: Any, **options: Any) -> Any:
        """The values of `keys`, nested as they are. Other schedulers' options are ignored."""
        if not isinstance(graph, Mapping):
            graph = graph.__dask_graph__()
        wanted = set(flatten([keys]))
        submission = _Submission(_needed_for(wanted, convert_legacy_graph(dict(graph))), wanted)
        try:
            with self._engine.active():
                values = submission.submit()
            _raise_first_failure([value for value in values.values() if isinstance(value, Future)])
        except BaseException:
            if submission.calls:
                self._engine._loop.cancel(ints(submission.calls))
            raise
        return _nested(keys, values)


def _needed_for(wanted: set[Hashable], graph: dict[Any, GraphNode]) -> dict[Any, GraphNode]:
    nodes, keys = {}, list(wanted)
    while keys:
        if (key := keys.pop()) not in nodes:
            if key not in graph:
                raise KeyError(f"{key!r} is not a key in the graph")
            nodes[key] = graph[key]
            keys += graph[key].dependencies
    return nodes


@dataclass(slots=True)
class _Layer:
    """Nodes that differ only in their data."""

    recipe: bytes
    functions: list[Any]
    nodes: int = 0
    task: TaskBase | None = None
    packed: Fixed | None = None  # Its functions, if it is too small for a task.


class _Submission:
    def __init__(self, nodes: dict[Any, GraphNode], wanted: set[Hashable]) -> None:
        self.calls: list[int] = []
        self._nodes = nodes
        self._capture = Capture("A node of the graph", by_reference=False)
        self._values: dict[Hashable, Any] = {}  # Futures, or the graph's own data.
        self._uses = collections.Counter(wanted)
        self._uses.update(key for node in nodes.values() for key in node.dependencies)
        self._pending: dict[Hashable, tuple[_Layer, tuple[Any, ...]]] = {}  # With the node's data.
        layers: dict[Hashable, _Layer] = {}
        for key, node in nodes.items():
            if self._needs_a_call(key, node):
                recipe = Recipe(node)
                if (layer := layers.get(form := recipe.form)) is None:
                    layer = layers[form] = _Layer(recipes.write(recipe.steps), recipe.functions)
                layer.nodes += 1
                self._pending[key] = layer, tuple(recipe.data)
        # Small data is packed once, by id. It is kept alive, so that no other object gets its id.
        self._packed: dict[int, tuple[Any, Fixed]] = {}

    def _needs_a_call(self, key: Hashable, node: GraphNode) -> bool:
        if isinstance(node, DataNode):  # As a call's value, what several nodes use is pickled once.
            return self._uses[key] > 1 and type(node.value) not in ATOMS
        return not isinstance(node, Alias)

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
        if key not in self._pending:
            return self._values[node.target] if isinstance(node, Alias) else node({})
        layer, given = self._pending.pop(key)
        data = [self._values[item.key] if type(item) is Needed else item for item in given]
        if layer.nodes < _WORTH_A_TASK or len(data) > _MOST_ARGUMENTS:
            task = invoker(self._prefix(key), recipes.follow_packed)
            # As in a task's own code, a generator that they use gives each call other draws.
            layer.packed = layer.packed or self._capture.fix(layer.functions, "functions")
            future = task(layer.recipe, layer.packed, self._exactly(data, "node"))
        else:
            layer.task = layer.task or self._task_for(key, layer)
            future = layer.task(*map(self._argument, data, range(len(data))))
        self.calls.append(future._ref >> OUTPUT_BITS)
        return future

    def _task_for(self, key: Hashable, layer: _Layer) -> TaskBase:
        node, functions = self._nodes[key], layer.functions
        is_one_call = isinstance(node, Task) and len(functions) == 1 and functions[0] is node.func
        name = functions[0].__name__ if is_one_call else self._prefix(key)
        return named_task(name, recipes.follow, layer.recipe, *functions)

    def _prefix(self, key: Hashable) -> str:
        prefix = key_split(key)
        return prefix if self._prefix_counts[prefix] >= _WORTH_A_TASK else "dask"

    def _argument(self, value: Any, place: int) -> Any:
        if type(value) in ATOMS or isinstance(value, Future):
            return value
        if id(value) in self._packed:
            return self._packed[id(value)][1]
        argument = self._exactly(value, place)
        if type(argument.cell) is Packed and argument.cell.nbytes <= _SMALL_BYTES:
            self._packed[id(value)] = value, argument
        return argument

    def _exactly(self, value: Any, place: int | str) -> Any:
        """mtc reseeds a random generator that travels twice, but a graph must repeat its draws."""
        argument = self._capture.fix(value, place)
        if type(argument) is Fixed and type(argument.cell) is Packed:
            argument.cell = argument.cell._replace(reseed=False)
        return argument


def _raise_first_failure(futures: list[Future]) -> None:
    for future in as_completed(futures):
        if (error := future.exception()) is not None:
            raise (error.__cause__ or error) if isinstance(error, DependencyFailed) else error


def _nested(keys: Any, values: Mapping[Hashable, Any]) -> Any:
    if isinstance(keys, list):
        return tuple(_nested(key, values) for key in keys)
    value = values[keys]
    return value.result() if isinstance(value, Future) else value
