"""Turns calls of plain callables into calls of tasks."""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from mtc.language.base import TaskBase
from mtc.language.functions import FunctionTask
from mtc.language.future import Future

_MOST_TASKS = 64  # Few, since each keeps alive whatever its function captured.


def as_task(function: Callable[..., Any]) -> TaskBase:
    """A task whose failures are the adapter's to hand on."""
    if isinstance(function, TaskBase):
        return function
    return FunctionTask(function, "function", {}, answered_for=True)


def is_plain_function(function: Any) -> bool:
    """Whether it is code alone, and not an object that may change between calls."""
    if type(function) is types.BuiltinFunctionType:
        return isinstance(function.__self__, types.ModuleType)
    return isinstance(function, types.FunctionType | np.ufunc)


def named_task(name: str, /, *fixed: Any) -> TaskBase:
    """A task that calls its first argument. The engine learns costs, and reports them, by name."""

    def invoke(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    invoke.__name__ = name
    return as_task(functools.partial(invoke, *fixed))


invoker = functools.lru_cache(256)(named_task)


class Caller:
    """Keeps a task for each function that comes back.

    Closures and bound methods are often made for one call, and objects change between calls. So
    other callables travel as arguments, captured at each call.
    """

    def __init__(self) -> None:
        self._task_for = functools.lru_cache(_MOST_TASKS)(as_task)
        self._seen: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future:
        if self._lasts(function):
            return self._task_for(function)(*args, **kwargs)
        if isinstance(function, TaskBase):
            return function(*args, **kwargs)
        if type(function) is functools.partial:
            return self.call(function.func, function.args + args, function.keywords | kwargs)
        name = getattr(function, "__name__", type(function).__name__)
        return invoker(name)(function, *args, **kwargs)

    def _lasts(self, function: Any) -> bool:
        if type(function) is types.FunctionType:
            seen = function in self._seen
            self._seen.add(function)
            return seen
        return is_plain_function(function)

    def clear(self) -> None:
        self._task_for.cache_clear()
