"""Many small arrays in one buffer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from mtc.model.blobs import BLOB_BYTES, Blob, freeze
from mtc.model.indexing import Array, Ints, Rows, distinct, ints, offsets, ranges

NUMBER_TYPES = [np.dtype(code) for code in "?bhilBHILefdFD"]
_LONG_DOUBLE_BYTES = 10 if np.finfo(np.longdouble).nmant == 63 else 16  # x86 leaves six unused.

Shape: TypeAlias = tuple[int, ...]
Snapshot: TypeAlias = tuple[Shape, "bytes | Blob"]  # One array argument, as it was at the call.


def on_device(value: Any) -> bool:
    return hasattr(type(value), "__cuda_array_interface__")


def is_numeric(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biufc"


def has_padding(dtype: np.dtype[Any]) -> bool:
    """Whether some of its bytes belong to no value, and so may hold anything."""
    if not _is_struct(dtype := dtype.base):
        return dtype.char in "gG" and dtype.isnative and np.dtype("g").itemsize > _LONG_DOUBLE_BYTES
    fields = [dtype[name] for name in dtype.names or ()]
    return sum(field.itemsize for field in fields) < dtype.itemsize or any(map(has_padding, fields))


def _is_struct(dtype: np.dtype[Any]) -> bool:
    """A number with named parts is none."""
    return dtype.kind == "V" and dtype.names is not None


def with_blank_padding(array: Array) -> Array:
    copy = np.zeros(array.shape, array.dtype, "F" if array.flags.fnc else "C")
    _copy_values(array, copy)
    return copy


def _copy_values(source: Array, target: Array) -> None:
    if _is_struct(source.dtype):
        for name in source.dtype.names or ():
            _copy_values(source[name], target[name])
    elif source.dtype.char == "G":
        _copy_values(source.real, target.real)
        _copy_values(source.imag, target.imag)
    else:
        target[...] = source
        if has_padding(source.dtype):
            target[..., np.newaxis].view(np.uint8)[..., _LONG_DOUBLE_BYTES:] = 0


def raw_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def host_bytes(data: Any) -> Array:
    if isinstance(data, Blob):
        return data.view
    return data.get() if on_device(data) else np.frombuffer(data, np.uint8)


class Arrays:
    """`count` arrays of one dtype, end to end in `data`.

    Array `i` has the shape `shapes[kinds[i]]`, or `shapes[0]` if `kinds` is None. `data` is bytes,
    a byte array or a blob; inside a GPU worker it may be a byte array on the device.
    """

    def __init__(
        self,
        dtype: np.dtype[Any],
        data: Any,
        count: int,
        shapes: Sequence[Shape],
        kinds: Ints | None = None,
    ) -> None:
        self.dtype = dtype
        self.data = data
        self.count = count
        self.shapes = shapes
        self.kinds = kinds if len(shapes) > 1 else None

    @classmethod
    def of_rows(cls, stack: Array) -> Arrays:
        """A copy of an array, split along its first axis."""
        return cls(stack.dtype, freeze(raw_bytes(stack)), len(stack), [stack.shape[1:]])

    @classmethod
    def of_snapshots(cls, dtype: np.dtype[Any], snapshots: Sequence[Snapshot]) -> Arrays:
        """If there are several, none may be a blob."""
        if len(snapshots) == 1:
            return cls(dtype, snapshots[0][1], 1, [snapshots[0][0]])
        if not snapshots:
            return cls(dtype, b"", 0, [(0,)])
        shapes, pieces = zip(*snapshots, strict=True)
        numbers = {shape: number for number, shape in enumerate(dict.fromkeys(shapes))}
        kinds = ints(list(map(numbers.__getitem__, shapes))) if len(numbers) > 1 else None
        data = Blob.joining(pieces) if sum(map(len, pieces)) >= BLOB_BYTES else b"".join(pieces)
        return cls(dtype, data, len(snapshots), list(numbers), kinds)

    def __reduce__(self) -> tuple[Any, ...]:
        return Arrays, (self.dtype, self.data, self.count, self.shapes, self.kinds)

    def __len__(self) -> int:
        return self.count

    @property
    def nbytes(self) -> int:
        return len(self.data)

    @cached_property
    def sizes(self) -> Ints:
        """The bytes in each array."""
        sizes = ints([math.prod(shape) for shape in self.shapes]) * self.dtype.itemsize
        return np.broadcast_to(sizes, self.count) if self.kinds is None else sizes[self.kinds]

    @cached_property
    def _offsets(self) -> Ints:
        return offsets(self.sizes)

    @cached_property
    def _bytes(self) -> Array:
        return host_bytes(self.data)

    @cached_property
    def stack(self) -> Array:
        """A view with one row per array. They must have one shape. Don't write to it."""
        return self._bytes.view(self.dtype).reshape(self.count, *self.shapes[0])

    def shape(self, row: int) -> Shape:
        return self.shapes[0 if self.kinds is None else self.kinds.item(row)]

    def bounds(self, start: int, stop: int) -> tuple[int, int]:
        """Where some consecutive arrays lie in `data`."""
        if self.kinds is None:
            each = self.nbytes // max(self.count, 1)
            return start * each, stop * each
        return self._offsets.item(start), self._offsets.item(stop)

    def bytes_of(self, start: int, stop: int) -> Any:
        return self.data[slice(*self.bounds(start, stop))]

    def value(self, row: int) -> Any:
        """One array, as the caller's own to change; a NumPy scalar if it has no axes."""
        if self.kinds is None and not self.shapes[0] and self.dtype.kind != "V":
            return self.stack[row]
        (start, stop), data = self.bounds(row, row + 1), self.data
        if on_device(data):
            own = data[start:stop].get()
        elif stop - start >= BLOB_BYTES and isinstance(data, Blob):
            own = data[start:stop].private()
        elif self.kinds is None and self.shapes[0]:
            return self.stack[row].copy()
        else:
            own = self._bytes[start:stop].copy()
        return own.view(self.dtype).reshape(self.shape(row))[()]

    def __getitem__(self, rows: Rows) -> Arrays:
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.count)
            if stop - start == self.count:
                return self
            data, count = self.bytes_of(start, stop), stop - start
        else:
            data, count = self._gather(rows), len(rows)
            if on_device(data):
                data.device.synchronize()  # It will be read on another stream.
        if self.kinds is None or not count:
            return type(self)(self.dtype, data, count, self.shapes[:1])
        used = distinct(self.kinds[rows])
        kinds = used.searchsorted(self.kinds[rows])
        shapes = [self.shapes[kind] for kind in used.tolist()]
        return type(self)(self.dtype, data, count, shapes, kinds)

    def _gather(self, rows: Ints) -> Any:
        source = self.data if on_device(self.data) else host_bytes(self.data)
        if self.kinds is None:
            table = source.reshape(self.count, self.nbytes // max(self.count, 1))
            return table[rows].reshape(-1)
        starts, sizes = self._offsets[rows], self.sizes[rows]
        if sizes.sum() <= 64 * len(rows):
            return source[ranges(starts, sizes)]
        bounds = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        return np.concatenate([source[start:stop] for start, stop in bounds])

    def detached(self) -> Arrays:
        """A copy in host memory that keeps no larger buffer alive."""
        data = freeze(host_bytes(self.data))
        return Arrays(self.dtype, data, self.count, self.shapes, self.kinds)


class Snapshots(Arrays):
    """Snapshots that were joined. To the journal each must look as it does on its own."""
