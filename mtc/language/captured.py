"""Notices when the globals and closure variables that a function uses have changed."""

from __future__ import annotations

import builtins
import contextlib
import dis
import functools
import pickle
import time
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mtc.model.packing import ATOMS, is_generator

_UNSET = object()
_FIXED = (types.ModuleType, type, types.BuiltinFunctionType, np.ufunc)
_CHEAP_BYTES = 1 << 12
_CHECK_SHARE = 20  # Large captures are compared in at most this part of the time: 1 in 20.


@functools.lru_cache(4096)
def global_names(code: types.CodeType) -> frozenset[str]:
    names = {
        i.argval for i in dis.get_instructions(code) if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    nested = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return frozenset(names.union(*map(global_names, nested)))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET


class Captured:
    """The state that some functions captured at one moment.

    A rebound name is seen at the next call, and so is a change inside a small object. Large objects
    take too long to compare for every call, so they are due for a new look only now and then.
    """

    def __init__(self, functions: Iterable[Any]) -> None:
        self._globals: list[tuple[dict[str, Any], str, Any]] = []
        self._cells: list[tuple[types.CellType, Any]] = []
        self._mutable: list[Any] = []
        self._seen: set[int] = set()
        for function in functions:
            self._visit(function, getattr(function, "__globals__", None))
        self._image: bytes | None = None
        self._due = float("inf")
        if self._mutable:
            with contextlib.suppress(Exception):  # Too large, or it takes cloudpickle.
                pickle.dump(self._mutable, _SmallFile())
                self._image = pickle.dumps(self._mutable)

    def _visit(self, value: Any, home: dict[str, Any] | None) -> None:
        if id(value) in self._seen or type(value) in ATOMS or value is _UNSET:
            return
        self._seen.add(id(value))
        if isinstance(value, types.FunctionType):
            if value.__globals__ is home or value.__module__ == "__main__" or value.__closure__:
                self._visit_function(value, home)
        elif isinstance(value, functools.partial):
            for part in (value.func, *value.args, *value.keywords.values()):
                self._visit(part, home)
        elif not (isinstance(value, _FIXED) or _draws(value) or hasattr(value, "__wrapped__")):
            self._mutable.append(value)

    def _visit_function(self, function: types.FunctionType, home: dict[str, Any] | None) -> None:
        scope = function.__globals__
        if scope is home or function.__module__ == "__main__":
            for name in sorted(global_names(function.__code__)):
                value = scope.get(name, _UNSET)
                if value is not _UNSET or not hasattr(builtins, name):
                    self._globals.append((scope, name, value))
                    self._visit(value, home)
        for cell in function.__closure__ or ():
            self._cells.append((cell, _contents(cell)))
            self._visit(_contents(cell), home)

    def __bool__(self) -> bool:
        return bool(self._globals or self._cells or self._mutable)

    def took(self, seconds: float) -> None:
        """Say how long freezing all this took."""
        if self._mutable and self._image is None:
            self._due = time.perf_counter() + _CHECK_SHARE * seconds

    def changed(self) -> bool:
        for scope, name, value in self._globals:
            if scope.get(name, _UNSET) is not value:
                return True
        for cell, value in self._cells:
            if _contents(cell) is not value:
                return True
        if self._image is not None:
            try:
                return pickle.dumps(self._mutable) != self._image
            except Exception:  # It now holds something that takes cloudpickle.
                return True
        return bool(self._mutable) and time.perf_counter() > self._due


def _draws(value: Any) -> bool:
    return is_generator(getattr(value, "bit_generator", value))


class _SmallFile:
    def __init__(self) -> None:
        self._size = 0

    def write(self, data: Any) -> None:
        self._size += memoryview(data).nbytes
        if self._size > _CHEAP_BYTES:
            raise OverflowError


class Frozen:
    """Something made from functions, made again whenever what they captured changes."""

    def __init__(self, functions: Iterable[Any], freeze: Callable[[Any], Any]) -> None:
        self._functions = functions
        self._freeze = freeze
        self._captured: Captured | None = None
        self._value: Any = None

    def get(self) -> Any:
        if self._captured is None or self._captured.changed():
            began = time.perf_counter()
            captured = Captured(self._functions)
            self._value = self._freeze(self._value)
            captured.took(time.perf_counter() - began)
            self._captured = captured
        return self._value
