"""Turns calls of plain callables into calls of tasks."""

from __future__ import annotations

import functools
import inspect
import operator
import types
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


class Caller:
    """Keeps a task for each function.

    Bound methods and partials are made anew for each call, and callable objects change between
    calls. So these are taken apart into a lasting function and arguments, captured at the call.
    """

    def __init__(self) -> None:
        self._task_for = functools.lru_cache(_MOST_TASKS)(as_task)

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future:
        if type(function) is types.FunctionType:
            return self._task_for(function)(*args, **kwargs)
        if isinstance(function, TaskBase):
            return function(*args, **kwargs)
        if type(function) is functools.partial:
            return self.call(function.func, function.args + args, function.keywords | kwargs)
        if inspect.ismethod(function):
            return self.call(function.__func__, (function.__self__, *args), kwargs)
        if not (inspect.isroutine(function) or isinstance(function, type | np.ufunc)):
            return self._task_for(operator.call)(function, *args, **kwargs)
        owner = getattr(function, "__self__", None)
        if not isinstance(owner, type | types.ModuleType | None):  # A method written in C.
            function, args = getattr(type(owner), function.__name__), (owner, *args)
        return self._task_for(function)(*args, **kwargs)

    def clear(self) -> None:
        self._task_for.cache_clear()
