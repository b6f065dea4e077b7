"""Takes Python values apart, so that two can be compared array by array."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Mapping
from types import NoneType, SimpleNamespace
from typing import Any

import numpy as np

from mtc.model.atoms import ATOMS

_LABELS = "(index)"


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """By name or position. None for an array of numbers, and for what is compared by `same`."""
    if type(value) in ATOMS:
        return None
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, list | tuple | collections.deque):
        return dict(enumerate(value))
    if is_labelled(value):
        bare = without_labels(value)
        return {_LABELS: _cells(value.index), **(bare if type(bare) is dict else {"values": bare})}
    if is_sparse(value):
        (entries := value.tocoo(copy=True)).sum_duplicates()
        places = ("row", "col") if entries.ndim == 2 else ("coords",)
        return {name: getattr(entries, name) for name in ("shape", *places, "data")}
    return _parts_of_array(value) if is_array(value) else _fields(value)


def is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__")


def is_sparse(value: Any) -> bool:
    return hasattr(type(value), "tocoo")


def is_masked(value: Any) -> bool:
    return isinstance(value, np.ndarray) and hasattr(value, "mask")


def is_labelled(value: Any) -> bool:
    """Whether it is a Series or a DataFrame."""
    return hasattr(type(value), "iloc")


def without_labels(value: Any) -> Any:
    if not is_labelled(value):
        return value
    if value.ndim == 1:
        return _cells(value)
    unique = value.columns.is_unique
    return {
        name if unique else (name, at): _cells(column)
        for at, (name, column) in enumerate(value.items())
    }


def same(one: Any, other: Any) -> bool:
    """A missing value, such as NaT, is the same as another."""
    with contextlib.suppress(TypeError, ValueError):  # Comparing them gave no plain answer.
        return one is other or bool(one == other) or bool(one != one and other != other)
    return False


def same_objects(one: Any, other: Any) -> bool:
    """A quick way to clear long arrays of text, dates or labels. False proves nothing."""
    arrays = type(one) is type(other) is np.ndarray and one.dtype.kind in "OUSmM"
    with contextlib.suppress(TypeError, ValueError):
        return arrays and one.dtype == other.dtype and np.array_equal(one, other)
    return False


def _cells(column: Any) -> np.ndarray:
    """pandas would make floats of integers that have a gap among them."""
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    if column.dtype.kind in "iubf" and (column.dtype.kind == "f" or not column.hasnans):
        return np.asarray(column)
    return column.to_numpy(object)


def _parts_of_array(value: Any) -> Mapping[Any, Any] | None:
    array: Any = value if isinstance(value, np.ndarray | np.generic) else np.asarray(value)
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if is_masked(array):
        mask = np.ma.getmaskarray(array)
        return {"mask": mask, "data": np.where(mask, np.zeros((), array.dtype), array.data)}
    return dict(enumerate(np.asarray(array))) if array.dtype.kind == "O" and array.ndim else None


def _fields(value: Any) -> Mapping[Any, Any] | None:
    """All that its pickle would hold, unless its class has a better way to compare."""
    kind, ignored = type(value), set()
    if dataclasses.is_dataclass(kind):
        ignored = {field.name for field in dataclasses.fields(kind) if not field.compare}
    elif kind.__eq__ is not object.__eq__ and not isinstance(value, SimpleNamespace):
        return None
    try:
        reduction: Any = value.__reduce_ex__(5)
    except Exception:  # As for a function or a class.
        return None
    if isinstance(reduction, str):
        return None
    make, arguments, state, items, pairs = (*reduction, None, None, None)[:5]
    if type(state) is tuple and len(state) == 2 and all(type(s) in (dict, NoneType) for s in state):
        state = (state[0] or {}) | (state[1] or {})  # Its `__dict__` and its slots.
    named = state if type(state) is dict else {"(state)": state}
    rest = kind, make, arguments, list(items or ()), list(pairs or ())
    return {"(type)": rest, **{name: part for name, part in named.items() if name not in ignored}}
