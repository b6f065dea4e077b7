"""Convert Python values to the bytes of `__constant__` variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np


def to_bytes(name: str, value: Any, dtype: np.dtype[Any]) -> bytes:
    """An array may be given in part, as `cudaMemcpyToSymbol` allows; the rest is zero."""
    storage = np.zeros(1, dtype)
    _fill(storage[0, ...], value, f"constant {name!r}")
    return storage.tobytes()


def _fill(target: np.ndarray[Any, Any], value: Any, subject: str) -> None:
    if target.dtype.names is None:
        _fill_numbers(target, value, subject)
    elif target.ndim:
        if not hasattr(value, "__len__") or len(value) > len(target):
            raise ValueError(f"{subject} takes a sequence of up to {len(target)} structs.")
        for index, item in enumerate(value):
            _fill(target[index, ...], item, f"{subject}[{index}]")
    else:
        for member, item in _members(value, target.dtype.names, subject).items():
            _fill(target[member], item, f"{subject}.{member}")


def _members(value: Any, names: tuple[str, ...], subject: str) -> Mapping[str, Any]:
    if given := getattr(getattr(value, "dtype", None), "names", None):
        value = {name: value[name] for name in given}
    elif isinstance(value, tuple | list) and len(value) == len(names):
        value = dict(zip(names, value, strict=True))
    if not isinstance(value, Mapping) or set(value) != set(names):
        raise TypeError(f"{subject} is a struct: give a dict or a tuple of {', '.join(names)}.")
    return value


def _fill_numbers(target: np.ndarray[Any, Any], value: Any, subject: str) -> None:
    given = np.asarray(value)
    if given.dtype.kind not in ("biufc" if target.dtype.kind == "c" else "biuf"):
        raise TypeError(f"{subject} takes {target.dtype} values, not {value!r}.")
    with np.errstate(all="ignore"):
        converted = given.astype(target.dtype)
    if target.dtype.kind in "fc":
        fits = np.isfinite(converted) == np.isfinite(given)
    else:
        fits = converted == given
    if not fits.all():
        raise ValueError(f"{subject} takes {target.dtype} values, and {given[~fits][0]} is none.")
    in_rows = target.ndim < 2 or given.ndim < 2 or given.shape[1:] == target.shape[1:]
    if given.size > target.size or not in_rows or (given.ndim == 0 and target.size > 1):
        raise ValueError(f"{subject} has shape {target.shape}, but the value has {given.shape}.")
    target.flat[: given.size] = converted.ravel()
