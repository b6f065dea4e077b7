"""Copies of a function and its helpers that Numba can compile. The user's own stay untouched."""

from __future__ import annotations

import types
from typing import Any

import numba
import numpy as np

from mtc.compiler.jit import generators
from mtc.compiler.jit.references import (
    fixed_signatures,
    globals_of,
    helper_of,
    members_of,
    numba_options,
)


class Copies:
    def __init__(self, with_lines: bool) -> None:
        self.dispatchers: dict[Any, Any] = {}
        self._options: dict[str, Any] = {
            "boundscheck": True,
            "debug": with_lines,
            "no_cpython_wrapper": True,
            "no_cfunc_wrapper": True,
        }

    def dispatcher(self, value: Any) -> Any:
        if value in self.dispatchers:
            return self.dispatchers[value]
        function = helper_of(value)
        assert function is not None
        scope = {"__name__": function.__module__, "__builtins__": __builtins__}
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        copy = types.FunctionType(function.__code__, scope, None, function.__defaults__, cells)
        copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
        # It is known before its references are, which may lead back to it.
        dispatcher = numba.njit(copy, **self._options, **numba_options(value))
        self.dispatchers[value] = dispatcher
        scope |= {name: self._copy(item, function) for name, item in globals_of(function).items()}
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self._copy(original.cell_contents, function)
        if signatures := fixed_signatures(value):
            for signature in signatures:
                dispatcher.compile(signature)
            dispatcher.disable_compile()
        return dispatcher

    def _copy(self, value: Any, user: types.FunctionType, modules: tuple[Any, ...] = ()) -> Any:
        if value is np.random.default_rng:
            return generators.default_rng
        if helper_of(value):
            return self.dispatcher(value)
        if isinstance(value, np.ndarray) and not value.flags.forc:
            return value.copy()  # Numba would refer to it by its address.
        if isinstance(value, types.ModuleType) and value not in modules:
            members = members_of(value, user)
            copies = {n: self._copy(item, user, (*modules, value)) for n, item in members.items()}
            if any(copies[name] is not members[name] for name in members):
                module = types.ModuleType(value.__name__)
                vars(module).update(copies)
                return module
        return value
