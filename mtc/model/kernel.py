"""A kernel with its launch shapes and the roles of its parameters."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

from mtc.model.arrays import Shape
from mtc.model.convert import Converter
from mtc.model.program import Parameter, Program

Role: TypeAlias = Literal["scalar", "input", "inout", "out", "scratch"]

# What every supported GPU accepts. The CPU keeps to it, so that what runs on a laptop runs there.
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65_535, 65_535)
MAX_SHARED_BYTES = 227 * 1024
MAX_ELEMENTS = 2**44
_ALWAYS_FINE = {
    "block": MAX_THREADS,
    "grid": MAX_GRID[0],
    "shared_bytes": MAX_SHARED_BYTES,
    "shape": MAX_ELEMENTS,
}


class ArrayShape:
    """All that a formula sees of an array."""

    __slots__ = ("ndim", "shape", "size")

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.ndim = len(shape)
        self.size = math.prod(shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<array of shape {self.shape}>"


@dataclass(frozen=True)
class Formula:
    """A block, grid, shared size or array shape: fixed, or a function of some parameters."""

    kind: Literal["block", "grid", "shared_bytes", "shape"]
    label: str  # For messages, such as "step: out['y']".
    rule: Shape | Callable[..., Any]
    reads: tuple[int, ...] = ()  # The parameters that `rule` takes, by number,
    names: tuple[str, ...] = ()  # and as it spells them.

    def evaluate(self, arguments: Sequence[Any] = ()) -> Shape:
        if not callable(self.rule):
            return self.rule
        try:
            value = self.rule(**dict(zip(self.names, arguments, strict=True)))
        except Exception as error:
            given = ", ".join(map("{}={!r}".format, self.names, arguments))
            raise ValueError(f"{self.label} raised {error!r} when given {given}") from error
        return self.checked(value)

    def checked(self, value: Any) -> Shape:
        if type(value) is int and 0 < value <= _ALWAYS_FINE[self.kind]:
            return (value, 1, 1) if self.kind in ("block", "grid") else (value,)
        try:
            shape = tuple(map(_whole, value)) if hasattr(value, "__len__") else (_whole(value),)
        except TypeError:
            message = f"{self.label} must be an int or a tuple of ints, not {value!r}"
            raise TypeError(message) from None
        if problem := self._problem(shape):
            raise ValueError(f"{self.label} is {value!r}, but {problem}")
        return (*shape, 1, 1)[:3] if self.kind in ("block", "grid") else shape

    def _problem(self, shape: Shape) -> str | None:
        if shape and min(shape) < 0:
            return "a size can't be negative"
        if self.kind == "shape":
            return "no device holds that much" if math.prod(shape) > MAX_ELEMENTS else None
        if self.kind == "shared_bytes":
            fits = len(shape) == 1 and shape[0] <= MAX_SHARED_BYTES
            return None if fits else f"it must be one number up to {MAX_SHARED_BYTES}"
        if not 1 <= len(shape) <= 3:
            return "it must have one to three dimensions"
        limits = MAX_BLOCK if self.kind == "block" else MAX_GRID
        if any(map(operator.gt, shape, limits)):
            return f"a GPU allows at most {limits}"
        if self.kind == "block" and not 1 <= math.prod(shape) <= MAX_THREADS:
            return f"a block has 1 to {MAX_THREADS} threads"
        return (
            f"a call has at most {MAX_GRID[0]} blocks" if math.prod(shape) > MAX_GRID[0] else None
        )


def _whole(number: Any) -> int:
    # np.ceil gives a float.
    return int(number) if isinstance(number, float) and number % 1 == 0 else operator.index(number)


@dataclass(frozen=True)
class Kernel:
    program: Program
    roles: tuple[Role, ...]
    block: Formula
    grid: Formula
    shared_bytes: Formula
    allocated: dict[int, Formula]  # `out` and `scratch`, each after those that it reads.
    required: dict[int, Formula]  # The shapes that inputs must have.

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.program.parameters

    def _numbers(self, *roles: Role) -> tuple[int, ...]:
        return tuple(number for number, role in enumerate(self.roles) if role in roles)

    @cached_property
    def given(self) -> tuple[int, ...]:
        """The parameters that callers pass: a batch has one column for each."""
        return self._numbers("scalar", "input", "inout")

    @cached_property
    def outputs(self) -> tuple[int, ...]:
        return self._numbers("inout", "out")

    @cached_property
    def owned(self) -> tuple[int, ...]:
        """The parameters for which each call gets a buffer of its own."""
        return self._numbers("inout", "out", "scratch")

    @cached_property
    def converters(self) -> list[Converter]:
        return [Converter(self.program.name, parameter) for parameter in self.parameters]

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        return tuple(self.parameters[number].name for number in self.outputs)

    @property
    def formulas(self) -> list[Formula]:
        launch = [self.block, self.grid, self.shared_bytes]
        return [*launch, *self.allocated.values(), *self.required.values()]

    @cached_property
    def shaping(self) -> frozenset[int]:
        """The parameters that some formula reads."""
        return frozenset(number for formula in self.formulas for number in formula.reads)

    @cached_property
    def casts_pointers(self) -> bool:
        """Whether it might write through a `const` parameter after all."""
        return bool(re.search(r"const_cast|\((?!\s*const)[\w\s:]+\*\s*\)", self.program.text))

    def shape_error(self, number: int, actual: Shape, required: Shape) -> ValueError | None:
        parameter = self.parameters[number]
        if actual in (required, required + parameter.dtype.shape):
            return None
        return ValueError(
            f"{self.program.name}: argument '{parameter.name}' must have shape "
            f"{required + parameter.dtype.shape}, not {actual}"
        )
