"""Compares results within a tolerance."""

from __future__ import annotations

from typing import Any

import numpy as np

from mtc.model.anatomy import is_array, parts_of, same, same_objects
from mtc.model.arrays import Arrays, host_bytes
from mtc.model.batch import Batch, Constant
from mtc.model.indexing import Array, Mask, offsets
from mtc.model.packing import unpack
from mtc.model.results import Results
from mtc.model.values import Objects, Outputs, Values


def close(one: Values, other: Values, tolerance: float | None, floor: float = 0.0) -> Mask:
    """For each row, whether floats differ by at most `tolerance` times the output's scale.

    The scale is the largest finite magnitude in the output, or `floor` if that is more. Without a
    tolerance, half of the type's digits must match. NaN equals NaN; other types must be equal.
    """
    if isinstance(one, Outputs) and isinstance(other, Outputs):
        pairs = zip(one.arrays, other.arrays, strict=True)
        return np.logical_and.reduce([_close_arrays(a, b, tolerance, floor) for a, b in pairs])
    count = len(one.items) if isinstance(one, Objects) else one.arrays[0].count
    return np.array([_close_rows(one, other, row, tolerance, floor) for row in range(count)], bool)


def _close_arrays(one: Arrays, other: Arrays, tolerance: float | None, floor: float) -> Mask:
    if not np.array_equal(one.sizes, other.sizes):
        return np.zeros(one.count, bool)
    a, b = (host_bytes(arrays.data).view(arrays.dtype) for arrays in (one, other))
    filled = one.sizes > 0
    result = np.ones(one.count, bool)
    starts = offsets(one.sizes)[:-1][filled] // one.dtype.itemsize
    if len(starts):
        result[filled] = _close_segments(a, b, starts, tolerance, floor)
    return result


def _close_segments(
    a: Array, b: Array, starts: Array, tolerance: float | None, floor: float
) -> Mask:
    """`a` and `b` are cut along their first axis at `starts`."""
    if a.dtype.names:
        fields = [_close_segments(a[n], b[n], starts, tolerance, floor) for n in a.dtype.names]
        return np.logical_and.reduce(fields)

    def largest(values: Array) -> Array:
        return np.maximum.reduceat(values, starts).reshape(len(starts), -1).max(axis=1)

    if a.dtype.kind not in "fc":
        return ~largest((a != b) & ((a == a) | (b == b)))  # NaT is unequal to itself.
    if tolerance is None:
        tolerance = float(np.sqrt(np.finfo(a.dtype).eps))
    with np.errstate(all="ignore"):
        error = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
        # The smaller of the two, so that a flipped exponent can't widen its own allowance.
        magnitude = np.minimum(np.abs(a), np.abs(b))
        scale = largest(np.where(np.isfinite(magnitude), magnitude, 0)).astype(float)
        return largest(error) <= tolerance * np.maximum(scale, floor)


def _close_rows(
    one: Values, other: Values, row: int, tolerance: float | None, floor: float
) -> bool:
    try:
        return _close_objects(one.value(row), other.value(row), tolerance, floor, {})
    except Exception:  # The user's own unpickling or comparison failed, so nothing is shown equal.
        return False


def _close_objects(
    one: Any, other: Any, tolerance: float | None, floor: float, begun: dict[Any, Any]
) -> bool:
    if type(one) is not type(other):
        return False
    # A pair that has been begun belongs to a structure that holds itself.
    if (pair := (id(one), id(other))) in begun or same_objects(one, other):
        return True
    if (parts := parts_of(one)) is not None:
        begun[pair], others = (one, other), parts_of(other)
        if others is None or parts.keys() != others.keys():
            return False
        return all(_close_objects(parts[k], others[k], tolerance, floor, begun) for k in parts)
    if not (isinstance(one, float | complex) or is_array(one)):
        return same(one, other)
    a, b = np.asarray(one), np.asarray(other)
    if a.shape != b.shape or a.dtype != b.dtype or not a.size:
        return a.shape == b.shape and not a.size
    return bool(_close_segments(a.ravel(), b.ravel(), np.zeros(1, int), tolerance, floor)[0])


def input_scale(batch: Batch, imports: Results) -> float:
    """The norm of one call's floating-point inputs, or 1 if it has none.

    A sum that cancels is near zero, but its rounding noise is in proportion to its terms.
    """
    arrays: list[Array] = [
        host_bytes(arrays.data).view(arrays.dtype)
        for _, values in imports
        if isinstance(values, Outputs)
        for arrays in values.arrays
    ]
    if batch.task.family == "kernel":
        kernel = unpack(batch.task.code)
        for number, column in zip(kernel.given, batch.columns, strict=True):
            if column.refs is not None and column.refs[0] >= 0:
                continue
            values, dtype = column.values, kernel.parameters[number].dtype.base
            if isinstance(values, Arrays):
                values = Constant(values.value(0))
            value = values.value if isinstance(values, Constant) else values[0]
            arrays.append(host_bytes(value[1]).view(dtype) if type(value) is tuple else value)
    floats = [np.abs(x).astype(float).ravel() for x in arrays if np.asarray(x).dtype.kind in "fc"]
    return max((float(np.linalg.norm(x[np.isfinite(x)])) for x in floats), default=1.0)
