"""What a function takes from outside itself: constants, helpers and modules."""

from __future__ import annotations

import builtins
import dis
import enum
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xxhash

# Numba has its own versions of their functions, so ours stop there.
_LIBRARIES = sys.stdlib_module_names | {"numpy", "numba", "scipy"}


def codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """A function's code, and that of the functions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes(constant)


def _names(function: types.FunctionType, *operations: str) -> list[str]:
    instructions = (i for code in codes(function.__code__) for i in dis.get_instructions(code))
    return sorted({i.argval for i in instructions if i.opname in operations})


def globals_of(function: types.FunctionType) -> dict[str, Any]:
    scope = function.__globals__
    return {name: scope[name] for name in _names(function, "LOAD_GLOBAL") if name in scope}


def members_of(module: types.ModuleType, user: types.FunctionType) -> dict[str, Any]:
    """The members of a module that a function may read."""
    names = _names(user, "LOAD_ATTR", "LOAD_METHOD")
    if module is np:
        names = [name for name in names if name in dir(np)]  # Its retired names warn.
    return {name: getattr(module, name) for name in names if hasattr(module, name)}


def is_library(value: Any) -> bool:
    home = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
    package = str(home).partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None)
    # A script may shadow a module of the standard library, such as `code` or `profile`.
    standard = not path or path.startswith(sys.base_prefix)
    return package in _LIBRARIES and (standard or package not in sys.stdlib_module_names)


def helper_of(value: Any) -> types.FunctionType | None:
    """The user's Python function in a value: itself, or what `mtc.jit` or `numba.njit` wrapped."""
    if isinstance(value, types.ModuleType | type):
        return None
    function = getattr(value, "py_func", value)
    plain = isinstance(function, types.FunctionType) and not is_library(function)
    return function if plain else None


def numba_options(value: Any) -> dict[str, Any]:
    """What a helper that is already wrapped by Numba asked for, as far as results depend on it."""
    given = getattr(value, "targetoptions", {})
    options = {name: given[name] for name in ("fastmath", "error_model") if name in given}
    return options | ({"locals": value.locals} if given and value.locals else {})


def fixed_signatures(value: Any) -> list[Any]:
    return [] if getattr(value, "_can_compile", True) else value.nopython_signatures


class Contents:
    """All that the compiled code depends on, as plain values that are equal in every process."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.functions: list[types.FunctionType] = []
        self.exceptions: dict[str, type[BaseException]] = dict(vars(builtins))
        self.meaning = self._describe(function, None, ())
        self.places = [
            (code.co_filename, code.co_firstlineno, list(code.co_lines()))
            for each in self.functions
            for code in codes(each.__code__)
        ]

    def _describe(self, value: Any, user: Any, modules: tuple[Any, ...]) -> Any:
        if helper := helper_of(value):
            options = sorted(numba_options(value).items())
            return self._function(helper), repr(options), repr(fixed_signatures(value))
        if isinstance(value, types.ModuleType):
            if value in modules or is_library(value):
                return value.__name__
            members = members_of(value, user).items()
            return [(name, self._describe(item, user, (*modules, value))) for name, item in members]
        if isinstance(value, np.ndarray | np.generic):
            return str(value.dtype), value.shape, xxhash.xxh3_128_hexdigest(value.tobytes())
        if isinstance(value, tuple):
            items = [self._describe(item, user, modules) for item in value]
            return getattr(value, "_fields", ()), items
        if isinstance(value, type):
            return self._class(value)
        if inner := helper_of(getattr(value, "__wrapped__", None)):  # Such as numba.vectorize.
            return type(value).__name__, self._function(inner)
        return _code(value) if isinstance(value, types.CodeType) else _atom(value)

    def _function(self, function: types.FunctionType) -> Any:
        if function in self.functions:
            return self.functions.index(function)
        self.functions.append(function)
        outside = (
            *globals_of(function).items(),
            *(cell.cell_contents for cell in function.__closure__ or ()),
            function.__defaults__,
            tuple((function.__kwdefaults__ or {}).items()),
        )
        return _code(function.__code__), self._describe(outside, function, ())

    def _class(self, kind: type) -> Any:
        if issubclass(kind, BaseException):
            self.exceptions[kind.__qualname__] = kind
        members = repr(list(kind)) if issubclass(kind, enum.Enum) else ""
        fields = getattr(kind, "_fields", ()), repr(getattr(kind, "_field_defaults", ()))
        return kind.__module__, kind.__qualname__, members, fields


def _code(code: types.CodeType) -> Any:
    constants = [_code(c) if isinstance(c, types.CodeType) else _atom(c) for c in code.co_consts]
    variables = code.co_varnames, code.co_freevars, code.co_argcount, code.co_kwonlyargcount
    return code.co_code, code.co_exceptiontable, code.co_names, variables, constants


def _atom(value: Any) -> Any:
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    if callable(value) and hasattr(value, "__name__"):
        owner = type(getattr(value, "__self__", None)).__name__
        return getattr(value, "__module__", None), owner, value.__name__
    return repr(value)
