"""What the compiler learns about a kernel, and all that a worker needs to build it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel.

    `dtype` describes the value, or one element behind a pointer. A vector such as `float4` is a
    subarray type, `("f4", (4,))`; a struct is a structured type with the compiler's offsets.
    """

    name: str
    dtype: np.dtype[Any]
    pointer: bool
    const: bool
    type_name: str
    default: Any = None  # None: the caller must give it.


@dataclass(frozen=True)
class Jit:
    """What a program made from a Python function has besides its text, which is LLVM IR."""

    ranks: tuple[tuple[int, int], ...]  # Each array parameter's number, and how many axes it has.
    externals: tuple[str, ...]  # The functions that its wrapper must supply.
    errors: dict[int, tuple[type[BaseException], tuple[Any, ...], str]]  # Type, arguments, place.

    def error(self, code: int) -> BaseException:
        """The exception of a call that ended with this code."""
        kind, arguments, place = self.errors.get(code, (RuntimeError, ("the call failed",), ""))
        error = kind(*arguments)
        if place:
            error.add_note(place)
        return error


@dataclass(frozen=True)
class Program:
    """A kernel's device code, self-contained, so that a worker needs none of the user's files."""

    name: str
    entry: str  # The C++ expression that names the kernel.
    text: str
    parameters: tuple[Parameter, ...]
    digest: str  # Covers the text, its headers, the entry, the flags and the constants.
    flags: tuple[str, ...] = ()
    constants: tuple[tuple[str, bytes], ...] = ()  # Contents of `__constant__` variables.
    cooperative: bool = False  # Has barriers or warp operations.
    float_atomics: bool = False
    stateful: bool = False  # Uses mutable `__device__` variables.
    grid_sync: bool = False
    unfusable: str | None = None  # Why each call needs a launch of its own.
    jit: Jit | None = None
