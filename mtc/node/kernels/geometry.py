"""Works out every call's array shapes, block and grid.

Each formula is evaluated once for each distinct combination of what it reads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mtc.model.arrays import Shape
from mtc.model.indexing import (
    EVERY_ROW,
    Array,
    Ints,
    Rows,
    groups,
    indices,
    ints,
    is_uniform,
    nonzero,
)
from mtc.model.kernel import ArrayShape, Formula
from mtc.node.kernels import series
from mtc.node.kernels.operands import Bound, Operands
from mtc.node.kernels.series import Series

_UNKNOWN = 0  # The number of a shape that isn't worked out yet, or comes from a failed call.
_MOST_GUESSES = 6
_FIRST_ROW = ints([0])


class Launching(NamedTuple):
    """Shape numbers, for each row of a part."""

    block: Series
    grid: Series
    shared_bytes: Series


class Geometry:
    def __init__(self, operands: Operands) -> None:
        self.shapes: list[Any] = [None]  # Shapes, and the errors of formulas.
        self._numbers: dict[Shape, int] = {}
        self._failed = False
        self._operands = operands
        self.shape_of = np.zeros(operands.count, np.int64)
        for first, block in operands.items:
            arrays = block.arrays
            numbers = [self._number(shape) for shape in arrays.shapes]
            by_row = numbers[0] if arrays.kinds is None else ints(numbers)[arrays.kinds]
            self.shape_of[first : first + arrays.count] = by_row
        self._shape_buffers()
        self.launching = [self._launching(index) for index in range(len(operands.parts))]
        self.sizes = ints([math.prod(s) if type(s) is tuple else 0 for s in self.shapes])

    def _number(self, shape: Shape) -> int:
        if shape not in self._numbers:
            self._numbers[shape] = len(self.shapes)
            self.shapes.append(shape)
        return self._numbers[shape]

    def of(self, operands: Series) -> Any:
        """The shape numbers of some operands."""
        if type(operands) is int:
            return self.shape_of.item(operands)
        return series.compact(series.look_up(self.shape_of, operands))

    def size(self, numbers: Series) -> Any:
        if type(numbers) is int:
            return self.sizes.item(numbers)
        return series.compact(series.look_up(self.sizes, numbers))

    def _shape_buffers(self) -> None:
        """A buffer's shape may follow from its producer's, and so on down a chain.

        Guess that shapes repeat. If evaluating every call then changes nothing, the guess is
        right, since an acyclic graph has one solution. Otherwise go level by level.
        """
        parts = range(len(self._operands.parts))
        guessed = False
        for _ in range(_MOST_GUESSES):
            before = self.shape_of.copy() if guessed else None
            for index in parts:
                self._shape_part(index, EVERY_ROW)
            if not np.count_nonzero(
                before != self.shape_of if guessed else self.shape_of == _UNKNOWN
            ):
                return
            guessed = True
            self._guess()
        leg = self._operands.leg
        for _, rows in groups(leg.levels):
            rows = np.arange(leg.count)[rows] if rows is EVERY_ROW else indices(rows)
            for index, some in groups(leg.part_of(rows)):
                self._shape_part(index, rows[some] - leg.parts[index].first_row)

    def _guess(self) -> None:
        for bound in self._operands.parts:
            for number in bound.kernel.owned:
                numbers = series.look_up(self.shape_of, bound.bindings[number].operands)
                numbers[numbers == _UNKNOWN] = numbers[np.argmax(numbers != _UNKNOWN)]

    def lengths(self, operands: Series, axis: int) -> Series:
        """How long some operands are along one axis."""
        known = [s[axis] if type(s) is tuple and axis < len(s) else 0 for s in self.shapes]
        return series.compact(series.look_up(ints(known), self.of(operands)))

    def _shape_part(self, index: int, rows: Rows) -> None:
        bound = self._operands.parts[index]

        def assign(number: int, shapes: Series) -> None:
            series.look_up(self.shape_of, bound.bindings[number].operands)[rows] = shapes

        for number in bound.kernel.owned:
            if source := self._operands.sources.get((index, number)):
                assign(number, self.of(series.pick(source.operands, rows)))
        for number, formula in bound.kernel.allocated.items():
            lanes = bound.kernel.parameters[number].dtype.shape
            assign(number, self._evaluate(bound, formula, rows, lanes))

    def _launching(self, index: int) -> Launching:
        bound = self._operands.parts[index]
        kernel = bound.kernel
        formulas = (kernel.block, kernel.grid, kernel.shared_bytes)
        launching = Launching(*(self._evaluate(bound, f, EVERY_ROW) for f in formulas))
        outcomes = [*self._check_required(bound), *self._check_scalars(bound), *launching]
        if self._failed:
            outcomes += [self.of(bound.bindings[number].operands) for number in kernel.allocated]
            failing = np.array([isinstance(shape, Exception) for shape in self.shapes])
            for numbers in outcomes:
                numbers = series.dense(numbers, bound.part.count)
                for row in nonzero(failing[numbers]).tolist():
                    error = self.shapes[numbers[row]]
                    self._operands.errors.setdefault(bound.part.first_row + row, error)
        return launching

    def _check_required(self, bound: Bound) -> list[Series]:
        def check(number: int, formula: Formula) -> Series:
            def compare(actual: ArrayShape, *arguments: Any) -> Shape:
                required = formula.evaluate(arguments)
                if error := bound.kernel.shape_error(number, actual.shape, required):
                    raise error
                return required

            return self._apply(compare, self._read(bound, (number, *formula.reads), EVERY_ROW))

        return [check(number, formula) for number, formula in bound.kernel.required.items()]

    def _check_scalars(self, bound: Bound) -> list[Series]:
        """A future given for a scalar must hold exactly one."""

        def check(number: int, operands: Ints) -> Series:
            parameter = bound.kernel.parameters[number]

            def compare(actual: ArrayShape) -> Shape:
                if actual.size != math.prod(parameter.dtype.shape):
                    raise TypeError(
                        f"{bound.kernel.program.name}: argument '{parameter.name}' "
                        f"({parameter.type_name}) must be one value, not shape {actual.shape}"
                    )
                return ()

            fine = self._number(parameter.dtype.shape)
            numbers = series.compact(np.where(operands < 0, fine, self.shape_of[operands]))
            return self._apply(compare, [(True, numbers)])

        return [
            check(number, series.number(binding.operands))
            for number, binding in enumerate(bound.bindings)
            if binding.scalars is not None and binding.producers is not None
        ]

    def _evaluate(self, bound: Bound, formula: Formula, rows: Rows, lanes: Shape = ()) -> Series:
        if not callable(formula.rule):
            return self._number(formula.rule + lanes)
        read = self._read(bound, formula.reads, rows)
        return self._apply(lambda *arguments: formula.evaluate(arguments) + lanes, read)

    def _read(self, bound: Bound, numbers: Sequence[int], rows: Rows) -> list[tuple[bool, Any]]:
        """For each parameter, whether it is an array, and its shape numbers or its values."""
        read = []
        for binding in (bound.bindings[number] for number in numbers):
            if binding.scalars is None:
                read.append((True, self.of(series.pick(binding.operands, rows))))
            else:
                values = binding.scalars
                read.append((False, values if len(values) == 1 else values[rows]))
        return read

    def _apply(self, rule: Callable[..., Shape], read: list[tuple[bool, Any]]) -> Series:
        read = [(is_array, _one_if_alike(values)) for is_array, values in read]
        examples, kinds = _combinations([v for _, v in read if type(v) is not int and len(v) > 1])
        columns = [self._arguments(is_array, values, examples) for is_array, values in read]
        numbers = [
            self._apply_once(rule, row) for row in (zip(*columns, strict=True) if read else [()])
        ]
        return numbers[0] if len(numbers) == 1 else series.compact(ints(numbers)[kinds])

    def _arguments(self, is_array: bool, values: Any, rows: Ints) -> list[Any]:
        """What a formula is given for one parameter in these rows; None for an unknown shape."""
        if type(values) is int:
            chosen: list[Any] = [values]
        else:
            values = values if len(values) == 1 else values[rows]
            chosen = (
                values.tolist() if values.ndim == 1 and not values.dtype.names else list(values)
            )
        if is_array:
            shapes = map(self.shapes.__getitem__, chosen)
            chosen = [ArrayShape(shape) if type(shape) is tuple else None for shape in shapes]
        return chosen * (len(rows) // len(chosen))

    def _apply_once(self, rule: Callable[..., Shape], arguments: tuple[Any, ...]) -> int:
        for argument in arguments:
            if argument is None:
                return _UNKNOWN
        try:
            return self._number(rule(*arguments))
        except (TypeError, ValueError) as error:
            self._failed = True
            self.shapes.append(error)
            return len(self.shapes) - 1


def _one_if_alike(values: Any) -> Any:
    return values[:1] if type(values) is not int and is_uniform(values) else values


def _combinations(columns: list[Array]) -> tuple[Ints, Any]:
    """One row for each distinct combination of values, and which combination each row has."""
    examples, kinds = _FIRST_ROW, None
    for column in columns:
        axis = 0 if column.ndim > 1 else None
        _, examples, own = np.unique(column, True, True, axis=axis)
        if kinds is not None:
            _, examples, own = np.unique(kinds * len(examples) + own.ravel(), True, True)
        kinds = own.ravel()
    return examples, kinds
