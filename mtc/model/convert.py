"""Turns arguments into a kernel's types, refusing values that don't fit."""

from __future__ import annotations

import math
import reprlib
from typing import Any

import numpy as np

from mtc.model.arrays import Arrays, on_device
from mtc.model.atoms import ATOMS
from mtc.model.indexing import Array
from mtc.model.program import Parameter


def _has_bare_number(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_bare_number, value))
    return isinstance(value, int | float | complex | range | np.number)


class Converter:
    """Converts values for one parameter of one kernel."""

    def __init__(self, kernel_name: str, parameter: Parameter) -> None:
        self.parameter = parameter
        self.dtype = parameter.dtype.base
        self._subject = f"{kernel_name}: argument '{parameter.name}' ({parameter.type_name})"

    def fits(self, arrays: Arrays) -> bool:
        """Whether a pointer parameter can take these as they are."""
        lanes = math.prod(self.parameter.dtype.shape)
        whole = lanes == 1 or not any(math.prod(shape) % lanes for shape in arrays.shapes)
        return whole and arrays.dtype == self.dtype

    def array(self, value: Any) -> Array:
        """A contiguous array for a pointer parameter. It may be `value` itself."""
        if isinstance(value, bytes | bytearray) and self.dtype.itemsize == 1:
            return np.frombuffer(value, self.dtype)
        if isinstance(value, int | float) and not isinstance(value, np.generic):
            raise TypeError(f"{self._subject} must be an array, not the number {value!r}")
        return self.arrays(value, axes=0)

    def arrays(self, value: Any, axes: int = 1) -> Array:
        """Like `array`, for a stack of arrays whose first `axes` axes count calls."""
        array = self._numbers(value, "an array")
        if "void" in self.parameter.type_name.replace("*", " ").split():
            return np.ascontiguousarray(array.reshape(*array.shape[:axes], -1)).view(self.dtype)
        lanes = self.parameter.dtype.shape
        if array.dtype.kind == "c" and lanes == (2,):
            array = np.stack([array.real, array.imag], axis=-1)
        if lanes and np.prod(array.shape[axes:], dtype=int) % lanes[0]:
            raise ValueError(
                f"{self._subject} needs {lanes[0]} numbers an element, "
                f"but has shape {array.shape[axes:]}"
            )
        return self._cast(array)

    def scalar(self, value: Any) -> Any:
        """A Python number, or for a vector or struct a NumPy value."""
        if isinstance(value, dict) and self.dtype.names:
            if set(value) != set(self.dtype.names):
                raise TypeError(f"{self._subject} needs the fields {self.dtype.names}")
            value = tuple(value[name] for name in self.dtype.names)
        (one,) = self.scalars(self._numbers(value, "a number")[np.newaxis])
        return one.item() if self.dtype.kind != "V" and not one.shape else one.copy()

    def scalars(self, values: Any) -> Array:
        """One value for each of many calls."""
        array = self._numbers(values, "a number")
        lanes = self.parameter.dtype.shape
        if array.dtype.kind == "c" and lanes == (2,):
            array = np.stack([array.real, array.imag], axis=-1)
        if array.size != len(array) * (lanes[0] if lanes else 1):
            wanted = f"{lanes[0]} numbers" if lanes else "one value"
            raise TypeError(f"{self._subject} must be {wanted}, not shape {array.shape[1:]}")
        return self._cast(array).reshape(len(array), *lanes)

    def _numbers(self, value: Any, expected: str) -> Array:
        if on_device(value):
            value = value.get() if hasattr(value, "get") else value.cpu()
        if _has_masked(value):
            raise ValueError(f"{self._subject} has masked elements; fill them first")
        if self.dtype.names:
            expected = "a struct" if expected == "a number" else "an array of structs"
            if _has_bare_number(value):  # NumPy would give it to every field.
                raise TypeError(
                    f"{self._subject} must be {expected}, with a tuple of the fields "
                    f"{self.dtype.names} for each, not {reprlib.repr(value)}"
                )
        try:
            array = np.asarray(value, None if hasattr(value, "dtype") else self._hint(value))
            if array.dtype.kind == "O":  # Such as a column of a mixed table, or huge integers.
                array = self._from_objects(array)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{self._subject} can't take {reprlib.repr(value)}: {error}") from None
        if array.dtype.kind not in ("V" if self.dtype.names else "biufc"):
            got = f"{type(value).__name__} {reprlib.repr(value)}"
            raise TypeError(f"{self._subject} must be {expected}, not {got}")
        return array

    def _hint(self, value: Any) -> Any:
        if self.dtype.names:
            return self.dtype
        # NumPy would round a list such as [1, 2**63 + 1] to floats.
        return object if self.dtype == np.uint64 and isinstance(value, list | tuple) else None

    def _from_objects(self, array: Array) -> Array:
        items = array.ravel().tolist()
        if self.dtype.kind in "iu" and all(isinstance(item, int | np.integer) for item in items):
            return np.array([int(item) for item in items], self.dtype).reshape(array.shape)
        if self.dtype.kind == "f" and all(isinstance(item, int | float) for item in items):
            return array.astype(float)
        return np.array(array.tolist())

    def _cast(self, array: Array) -> Array:
        if array.dtype == self.dtype:
            return np.asarray(array, order="C")
        if self.dtype.names:
            if array.dtype.names != self.dtype.names:
                raise TypeError(f"{self._subject} needs the fields {self.dtype.names}")
            result = np.zeros(array.shape, self.dtype)  # So that padding is the same each time.
            result[...] = array
            return result
        if array.dtype.kind == "c" and self.dtype.kind != "c":
            raise TypeError(f"{self._subject} can't take complex numbers")
        with np.errstate(all="ignore"):
            result = array.astype(self.dtype, order="C")
            lost = np.isinf(result) if self.dtype.kind in "fc" else result != array
        if np.count_nonzero(lost) and (bad := array[lost & (result != array)]).size:
            raise ValueError(f"{self._subject} can't hold the value {bad.flat[0].item()!r}")
        return result


def _has_masked(value: Any) -> bool:
    """NumPy drops the masks of arrays inside a list."""
    if isinstance(value, list | tuple):
        return not ATOMS.issuperset(map(type, value)) and any(map(_has_masked, value))
    return isinstance(value, np.ndarray) and bool(np.any(getattr(value, "mask", False)))
