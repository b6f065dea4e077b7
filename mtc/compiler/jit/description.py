"""Describes a Python function as a kernel of one thread."""

from __future__ import annotations

import functools
import importlib.metadata
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtc.compiler.cache import cached, digest
from mtc.compiler.jit import externals
from mtc.compiler.jit.annotations import Signature
from mtc.compiler.jit.references import Contents
from mtc.model.arrays import Shape
from mtc.model.errors import CompileError
from mtc.model.kernel import Formula, Kernel, Role
from mtc.model.program import Jit, Parameter, Program

_UNSEEDED = (
    "random numbers were drawn before their generator was seeded. np.random.seed(seed) and "
    "random.seed(seed) each seed their own module"
)
_NO_ROOM = (
    f"the arrays that one call of a jit function makes must fit in {externals.ARENA_BYTES:,} "
    "bytes at a time. Use a loop in place of large temporary arrays, or write a kernel"
)


@dataclass(frozen=True)
class Axes(Formula):
    """Allows an array any shape with `rank` axes."""

    rank: int = 1

    def evaluate(self, arguments: Sequence[Any] = ()) -> Shape:
        shape = arguments[0].shape
        if len(shape) != self.rank:
            example = f"numba.float64[{', '.join(':' * max(len(shape), 1))}]"
            raise ValueError(
                f"{self.label} must have {self.rank} {'axis' if self.rank == 1 else 'axes'}, not "
                f"shape {shape}. Bind an array that all calls share with partial(), or state its "
                f"axes with an annotation such as {example}."
            )
        return shape


def describe(function: Callable[..., Any], signature: Signature) -> Kernel:
    """Compile the function with what it captures now, unless the cache has that already."""
    name, contents = function.__name__, Contents(function)
    declared = [(each.parameter.dtype.str, each.rank) for each in signature.inputs]
    meaning = digest(name, contents.meaning, declared, repr(signature.returns), _versions())

    def build() -> bytes:
        from mtc.compiler.jit.lowering import lower

        return pickle.dumps(tuple(lower(function, signature)))

    stored = cached(("jit", meaning, contents.places), build)
    text, ranks, outputs, needed, pickles = pickle.loads(stored)
    errors = {code: _error(pickle.loads(data), contents) for code, data in pickles.items()}
    errors[externals.UNSEEDED] = ValueError, (f"{name}: {_UNSEEDED}",), ""
    arrays = tuple((number, rank) for number, rank in enumerate(ranks) if rank)
    inputs = [each.parameter for each in signature.inputs]
    results = [Parameter(n, np.dtype(t), True, False, str(np.dtype(t))) for n, t in outputs.items()]
    jit = Jit(arrays, needed, errors)
    program = Program(name, externals.ENTRY, text, (*inputs, *results), meaning, jit=jit)
    roles: list[Role] = ["input" if parameter.pointer else "scalar" for parameter in inputs]
    roles += ["out"] * len(results)
    return Kernel(
        program,
        tuple(roles),
        Formula("block", name, (1, 1, 1)),
        Formula("grid", name, (1, 1, 1)),
        Formula("shared_bytes", name, (0,)),
        {number: Formula("shape", name, ()) for number in range(len(inputs), len(roles))},
        {
            number: Axes("shape", f"{name}: argument '{inputs[number].name}'", (), (number,), (), n)
            for number, n in arrays
        },
    )


def _error(raised: Any, contents: Contents) -> tuple[type[BaseException], tuple[Any, ...], str]:
    kind, arguments, place = raised
    # A class from the cache is a copy, which the user's `except` wouldn't catch.
    kind = contents.exceptions.get(kind.__qualname__, kind) if kind else RuntimeError
    # Values that only the device knew stay there.
    arguments = tuple("..." if _is_placeholder(value) else value for value in arguments or ())
    if kind is MemoryError:
        arguments = (_NO_ROOM,)
    return kind, arguments, "Raised in {}, at {}:{}".format(*place) if place else ""


def _is_placeholder(value: Any) -> bool:
    return type(value).__module__.startswith("llvmlite")


@functools.cache
def _versions() -> tuple[str, ...]:
    try:
        return importlib.metadata.version("numba"), np.__version__, sys.implementation.cache_tag
    except importlib.metadata.PackageNotFoundError:
        remedy = "In mtc's folder, run pip install '.[jit]'."
        raise CompileError(f"mtc.jit needs Numba. {remedy}") from None
