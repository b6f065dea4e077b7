"""Finds where two values part by more than a tolerance."""

from __future__ import annotations

import math
import numbers
import reprlib
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from mtc.model import anatomy
from mtc.model.indexing import Array


class Tolerance(NamedTuple):
    relative: float | None  # To the reference's largest finite magnitude. None: half the digits.
    absolute: float = 0.0

    def check(self) -> None:
        for name, value in (("tolerance", self.relative or 0), ("absolute", self.absolute)):
            if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
                raise ValueError(f"{name} must be a number from 0 up, not {value!r}")


class Gap(NamedTuple):
    """How one part of a value stands against its reference."""

    path: tuple[Any, ...]  # The keys that lead to it.
    count: int = 0  # type: ignore[assignment]  # Of the elements that differ.
    size: int = 1
    element: tuple[int, ...] = ()  # The first of them.
    value: str = ""
    reference: str = ""
    error: float | None = None  # The largest, relative to the reference's scale.


def gaps(
    value: Any, reference: Any, tolerance: Tolerance, path: Any = (), inside: tuple[Any, ...] = ()
) -> Iterator[Gap]:
    """One gap for each array or other leaf, in order."""
    if isinstance(value, BaseException) or isinstance(reference, BaseException):
        yield Gap(path, 1, 1, (), _shown(value), _shown(reference))
        return
    if any(value is outer for outer in inside):  # It holds itself.
        return
    inside = (*inside, value)
    value, reference = _alike(value, reference)
    if anatomy.same_objects(value, reference):
        yield Gap(path, size=value.size)
        return
    ours, theirs = _numbers(value), _numbers(reference)
    if ours is not None and theirs is not None:
        yield _between_arrays(ours, theirs, tolerance, path)
        return
    parts, expected = _parts(value), _parts(reference)
    if parts is None or expected is None:
        equal = parts is expected and _equal(value, reference)
        yield Gap(path) if equal else Gap(path, 1, 1, (), _shown(value), _shown(reference))
        return
    if len(parts) == len(expected) and _by_position(value, parts, reference, expected):
        expected = dict(zip(parts, expected.values(), strict=True))
    for key in {**parts, **expected}:
        if key in parts and key in expected:
            yield from gaps(parts[key], expected[key], tolerance, (*path, key), inside)
        else:
            shown = (_shown(side[key]) if key in side else "nothing" for side in (parts, expected))
            yield Gap((*path, key), 1, 1, (), *shown)  # type: ignore[arg-type]


def _alike(value: Any, reference: Any) -> tuple[Any, Any]:
    """Labels count if both sides have them, and masks if either has."""
    if not (anatomy.is_labelled(value) and anatomy.is_labelled(reference)):
        value, reference = _bare(value, reference), _bare(reference, value)
    if any(map(anatomy.is_masked, (value, reference))):
        return np.ma.asanyarray(value), np.ma.asanyarray(reference)
    return value, reference


def _bare(value: Any, counterpart: Any) -> Any:
    """A DataFrame stands for its columns beside a dict, and for its rows beside a matrix."""
    by_rows = isinstance(counterpart, list) or getattr(counterpart, "ndim", 0) == 2
    is_table = anatomy.is_labelled(value) and value.ndim == 2
    return value.to_numpy() if is_table and by_rows else anatomy.without_labels(value)


def _by_position(value: Any, parts: Any, reference: Any, expected: Any) -> bool:
    """Tuples pair up in order, unless both have the same names."""
    ordered = isinstance(value, list | tuple) and isinstance(reference, list | tuple)
    return ordered and parts.keys() != expected.keys()


def _numbers(value: Any) -> Array | None:
    """Tuples are left out, since their items may have different scales."""
    if isinstance(value, list) and all(isinstance(item, numbers.Number) for item in value):
        value = np.array(value)
    if anatomy.is_labelled(value) or anatomy.is_masked(value):
        return None
    if not (isinstance(value, numbers.Number) or anatomy.is_array(value)):
        return None
    array = np.asarray(value)
    return array if array.dtype.kind in "biufc" else None


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if (parts := anatomy.parts_of(value)) is None and anatomy.is_array(value):
        array = np.asarray(value)  # Of text or dates, or to be paired with a list.
        return dict(enumerate(array)) if array.ndim else None
    return parts


def _equal(value: Any, reference: Any) -> bool:
    if isinstance(value, PurePath) and isinstance(reference, PurePath):
        import filecmp

        return value == reference or filecmp.cmp(value, reference, shallow=False)
    return anatomy.same(value, reference)


def _shown(value: Any) -> str:
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    if isinstance(value, np.ndarray) and value.ndim:
        return f"an array of shape {value.shape}"
    return str(value) if isinstance(value, np.generic) else reprlib.repr(value)


def _between_arrays(ours: Array, theirs: Array, tolerance: Tolerance, path: Any) -> Gap:
    if ours.shape != theirs.shape:
        # Kernels often return flat what NumPy returns with axes.
        if ours.size != theirs.size or min(ours.ndim, theirs.ndim) > 1:
            return Gap(path, 1, 1, (), _shown(ours[...]), _shown(theirs[...]))
        shape = max(ours.shape, theirs.shape, key=len)
        ours, theirs = ours.reshape(shape), theirs.reshape(shape)
    differs = ours != theirs
    if not differs.any():
        return Gap(path, size=ours.size, error=0.0)
    with np.errstate(all="ignore"):
        wide = np.result_type(ours, theirs, np.float64)
        distance = np.abs(ours.astype(wide) - theirs.astype(wide))
        differs &= ~(np.isnan(ours) & np.isnan(theirs))
        distance = np.where(differs, np.nan_to_num(distance, nan=np.inf, posinf=np.inf), 0)
        magnitudes = np.abs(theirs.astype(wide))
        scale = magnitudes.max(where=np.isfinite(magnitudes), initial=0)
        error = float(distance.max() / scale) if differs.any() else 0.0
    steps = [np.finfo(each.dtype).eps for each in (ours, theirs) if each.dtype.kind in "fc"]
    if steps:
        relative = math.sqrt(max(steps)) if tolerance.relative is None else tolerance.relative
        differs = distance > relative * scale + tolerance.absolute
    if not (count := int(np.count_nonzero(differs))):
        return Gap(path, size=ours.size, error=error)
    first = tuple(map(int, np.unravel_index(np.argmax(differs), ours.shape)))
    return Gap(path, count, ours.size, first, str(ours[first]), str(theirs[first]), error)
