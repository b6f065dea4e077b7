"""Finds what each parameter of each call refers to.

Every array that a leg's kernels touch is an operand with a number: first the buffers that the
calls own, then the inputs.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mtc.model.arrays import Arrays, Snapshot, on_device, raw_bytes
from mtc.model.batch import Column, Constant
from mtc.model.blobs import BLOB_BYTES, Blob, freeze
from mtc.model.convert import Converter
from mtc.model.indexing import Array, Ints, distinct, groups, ints, join, run_of
from mtc.model.kernel import Kernel
from mtc.model.values import OUTPUT_BITS, OUTPUT_MASK, Outputs, Values
from mtc.node.kernels import series
from mtc.node.kernels.inputs import Block, Inputs
from mtc.node.kernels.series import Series
from mtc.node.legs import Known, Leg, Part

_NO_OPERAND = ints([-1])


@dataclass(slots=True)
class Binding:
    """One parameter of one part."""

    operands: Series = -1  # For a scalar, -1 in the rows that have a value of their own.
    scalars: Array | None = None  # One for each row, or a single one for all.
    block: Block | None = None  # Where the scalars are.
    producers: Ints | None = None  # The leg's row that makes each argument, or -1.


@dataclass(slots=True)
class Bound:
    part: Part
    kernel: Kernel
    bindings: list[Binding] = field(default_factory=list)


class Operands:
    def __init__(self, leg: Leg, known: Known) -> None:
        self.leg = leg
        self.inputs = Inputs()
        self.items: list[tuple[int, Block]] = []  # Each block of arrays, with its first number.
        self.errors: dict[int, Exception] = {}  # By the leg's row.
        self.count = 0
        self.parts = [self._own(part) for part in leg.parts]
        self._known = known
        self._seen: dict[Any, int] = {}
        if len(leg.sources):
            self._first_outputs = np.zeros((len(leg.parts), OUTPUT_MASK + 1), np.int64)
            for index, bound in enumerate(self.parts):
                firsts = [_first(bound.bindings[n].operands) for n in bound.kernel.outputs]
                self._first_outputs[index, : len(firsts) + 1] = firsts[:1] + firsts or 0
                self._first_outputs[index] -= bound.part.first_row
        self.sources: dict[tuple[int, int], Binding] = {}  # What each `inout` is copied from.
        self.given: list[Binding] = []
        for index, bound in enumerate(self.parts):
            for column, number in enumerate(bound.kernel.given):
                self.given.append(binding := self._bind(bound, column, number))
                if bound.kernel.roles[number] == "inout":
                    self.sources[index, number] = binding
                else:
                    bound.bindings[number] = binding

    def _own(self, part: Part) -> Bound:
        bound = Bound(part, part.code, [Binding() for _ in part.code.parameters])
        for number in bound.kernel.owned:
            bound.bindings[number].operands = range(self.count, self.count + part.count)
            self.count += part.count
        return bound

    def _bind(self, bound: Bound, column: int, number: int) -> Binding:
        part, parameter = bound.part, bound.kernel.parameters[number]
        converter = bound.kernel.converters[number]
        literals = self._arrays if parameter.pointer else self._scalars
        pieces = [literals(batch.columns[column], converter) for batch in part.batches]
        if len(pieces) == 1 or _one_value(pieces):
            values = pieces[0]
        else:
            values = join([_repeat(p, len(b)) for p, b in zip(pieces, part.batches, strict=True)])
        binding = Binding()
        if (links := part.links.get(column)) is not None:
            if len(links.imported):
                values = self._import(part, links.imported, links.refs, values, converter)
            if len(links.rows):
                binding.operands = _repeat(values if parameter.pointer else _NO_OPERAND, part.count)
                binding.producers = np.full(part.count, -1)
                binding.producers[links.rows] = links.producers
                outputs = links.refs[links.rows] & OUTPUT_MASK
                firsts = self._first_outputs[self.leg.part_of(links.producers), outputs]
                binding.operands[links.rows] = firsts + links.producers
        if not parameter.pointer:
            binding.scalars = values
            arrays = Arrays(values.dtype, raw_bytes(values), len(values), [values.shape[1:]])
            binding.block = self.inputs.add(arrays, parameter.name, packed=True)
        elif binding.producers is None:
            binding.operands = series.compact(values)
        return binding

    @staticmethod
    def _scalars(column: Column, converter: Converter) -> Array:
        values = column.values
        if not isinstance(values, Constant):
            return values
        one = np.zeros(1, converter.parameter.dtype)
        if values.value is not None:
            one[0] = values.value
        return one

    def _arrays(self, column: Column, converter: Converter) -> Ints:
        """The operand of each row, or one for all; -1 where the argument is a future."""
        values = column.values
        if isinstance(values, Arrays):
            return self._add(values, converter) + np.arange(values.count)
        if not isinstance(values, Constant):
            return self._snapshots(values, converter)
        return _NO_OPERAND if values.value is None else self._shared(values.value, converter)

    def _shared(self, snapshot: Snapshot, converter: Converter) -> Ints:
        """An array that several batches have goes to the device once."""
        shape, data = snapshot
        key = data.key if isinstance(data, Blob) else id(data), shape, converter.dtype
        if key not in self._seen:
            self._seen[key] = self._add(Arrays(converter.dtype, data, 1, [shape]), converter)
        return ints([self._seen[key]])

    def _snapshots(self, snapshots: list[Snapshot | None], converter: Converter) -> Ints:
        numbers, small = {id(None): -1}, []
        for snapshot in {id(snapshot): snapshot for snapshot in snapshots}.values():
            if snapshot is not None and isinstance(snapshot[1], Blob):
                numbers[id(snapshot)] = self._shared(snapshot, converter).item()
            elif snapshot is not None:
                small.append(snapshot)
        if small:
            first = self._add(Arrays.of_snapshots(converter.dtype, small), converter)
            numbers.update(zip(map(id, small), range(first, first + len(small)), strict=True))
        return np.fromiter(map(numbers.__getitem__, map(id, snapshots)), np.int64, len(snapshots))

    def _add(self, arrays: Arrays, converter: Converter) -> int:
        first = self.count
        self.items.append((first, self.inputs.add(arrays, converter.parameter.name)))
        self.count += arrays.count
        return first

    def _import(
        self, part: Part, rows: Ints, refs: Ints, values: Array, converter: Converter
    ) -> Array:
        """Fill in the rows whose arguments were made outside the leg."""
        values = _repeat(values, part.count)
        refs = refs[rows]
        for output, some in groups(refs & OUTPUT_MASK):
            for more, source, slots in self._known.pieces(refs[some] >> OUTPUT_BITS):
                chosen = rows[some][more]
                used = distinct(slots)
                at = used.searchsorted(slots)
                try:
                    values[chosen] = self._whole(source, output, used, converter)[at]
                except (TypeError, ValueError):
                    self._one_by_one(source, output, slots, converter, values, chosen, part)
        return values

    def _whole(self, source: Values, output: int, slots: Ints, converter: Converter) -> Array:
        """Operands or scalars for some rows of a result. Raises if any of them doesn't fit."""
        pointer = converter.parameter.pointer
        if not isinstance(source, Outputs) or not (output or len(source.arrays) == 1):
            items = [source.value(slot, output) for slot in slots.tolist()]
            if not pointer:
                return np.array([converter.scalar(item) for item in items], converter.dtype)
            if any(map(on_device, items)):
                return ints([self._one_array(item, converter) for item in items])
            return self._snapshots([_snapshot(converter.array(item)) for item in items], converter)
        arrays = source.arrays[output - 1]
        if pointer and converter.fits(arrays):
            return self._unconverted(arrays, slots, converter)
        arrays = arrays[run_of(slots)]
        if arrays.kinds is not None:
            raise ValueError("their shapes differ")
        if not pointer:
            return converter.scalars(arrays.stack)
        first = self._add(Arrays.of_rows(converter.arrays(arrays.stack)), converter)
        return first + np.arange(len(slots))

    def _unconverted(self, arrays: Arrays, slots: Ints, converter: Converter) -> Ints:
        if len(slots) > 1 and arrays.nbytes >= BLOB_BYTES * arrays.count:  # Each may be resident.
            return join(
                [
                    self._unconverted(arrays, slots[at : at + 1], converter)
                    for at in range(len(slots))
                ]
            )
        key = id(arrays), slots.tobytes()
        if key not in self._seen:
            self._seen[key] = self._add(arrays[run_of(slots)], converter)
        return self._seen[key] + np.arange(len(slots))

    def _one_array(self, item: Any, converter: Converter) -> int:
        if on_device(item) and item.dtype == converter.dtype:
            data = item.ravel().view(np.uint8)
            return self._add(Arrays(item.dtype, data, 1, [item.shape]), converter)
        return self._snapshots([_snapshot(converter.array(item))], converter).item()

    def _one_by_one(
        self,
        source: Values,
        output: int,
        slots: Ints,
        converter: Converter,
        values: Array,
        rows: Ints,
        part: Part,
    ) -> None:
        alike: dict[str, Exception] = {}  # Each distinct error costs a pickled traceback.
        for slot, some in groups(slots):
            try:
                values[rows[some]] = self._whole(source, output, ints([slot]), converter)[0]
            except (TypeError, ValueError) as error:
                failed = (part.first_row + rows[some]).tolist()
                self.errors.update(dict.fromkeys(failed, alike.setdefault(str(error), error)))


def _first(operands: Series) -> int:
    assert isinstance(operands, range)
    return operands.start


def _one_value(pieces: list[Array]) -> bool:
    return max(map(len, pieces)) == 1 and len({piece.tobytes() for piece in pieces}) == 1


def _repeat(values: Array, count: int) -> Array:
    """A copy with a value for each row."""
    return values.repeat(count, axis=0) if len(values) == 1 else values.copy()


def _snapshot(array: Array) -> Snapshot:
    return array.shape, freeze(raw_bytes(array))
