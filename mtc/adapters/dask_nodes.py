"""Dask's nodes as recipes.

The nodes of one layer differ only in their data. As recipes they can share a task, so that their
functions are sent once, and a fused node doesn't sort its parts anew each time that it runs.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from dask.task_spec import Alias, DataNode, GraphNode, Task, TaskRef

from mtc.adapters.callables import is_plain_function
from mtc.adapters.recipes import DATUM, FUNCTION, Step

_MOST_PARTS = 64  # Past this many fused parts, Dask runs them: they are taken apart by recursion.


class Needed(NamedTuple):
    """Among a recipe's data, the value of another node."""

    key: Hashable


class _Scope(NamedTuple):
    """What keys mean at one level: in the graph itself, or inside a fused node."""

    steps: dict[Hashable, int]
    parts: dict[Hashable, GraphNode]
    inputs: dict[Hashable, Any]  # Expressions of the scope around it.
    outer: _Scope | None


class Recipe:
    __slots__ = ("_parts", "data", "functions", "steps")

    def __init__(self, node: GraphNode) -> None:
        self.steps: list[Step] = []
        self.functions: list[Any] = []
        self.data: list[Any] = []
        self._parts = 0
        self._add(node, _Scope({}, {}, {}, None))

    @property
    def form(self) -> Hashable:
        """Equal for recipes that differ only in their data."""
        return (*self.steps, *map(id, self.functions))

    def _add(self, value: Any, scope: _Scope) -> int:
        """Add the steps for an expression, and return the number of the one that gives it."""
        if isinstance(value, TaskRef):
            return self._look_up(value.key, scope)
        if not isinstance(value, GraphNode):
            return self._given(value)
        if isinstance(value, Alias):
            return self._look_up(value.target, scope)
        if isinstance(value, DataNode):
            return self._given(value.value)
        if not isinstance(value, Task) or type(value).__call__ is not Task.__call__:
            keys = list(value.dependencies)
            inputs = [self._given(_call_node), self._given(value), self._given(keys)]
            return self._step((tuple(inputs + [self._look_up(key, scope) for key in keys]), ()))
        if value.has_subgraph() and self._parts + len(value.args[0]) <= _MOST_PARTS:
            parts, result, keys, *arguments = value.args
            self._parts += len(parts)
            return self._look_up(
                result, _Scope({}, parts, dict(zip(keys, arguments, strict=True)), scope)
            )
        inputs = [self._given(value.func)]
        for argument in (*value.args, *value.kwargs.values()):
            inputs.append(self._add(argument, scope))
        return self._step((tuple(inputs), tuple(value.kwargs)))

    def _look_up(self, key: Hashable, scope: _Scope) -> int:
        if key not in scope.steps:
            if scope.outer is None:
                scope.steps[key] = self._given(Needed(key))
            elif key in scope.inputs:
                scope.steps[key] = self._add(scope.inputs[key], scope.outer)
            else:
                scope.steps[key] = self._add(scope.parts[key], scope)
        return scope.steps[key]

    def _given(self, value: Any) -> int:
        if callable(value) and (isinstance(value, type) or is_plain_function(value)):
            self.functions.append(value)
            return self._step(FUNCTION)
        self.data.append(value)
        return self._step(DATUM)

    def _step(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1


def _call_node(node: GraphNode, keys: list[Hashable], *values: Any) -> Any:
    return node(dict(zip(keys, values, strict=True)))
