"""Reads a function's parameters from its annotations."""

from __future__ import annotations

import collections.abc
import inspect
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from mtc.model.program import Parameter

_CHOICES = (
    "float, int, bool, complex, a NumPy type such as np.float32, or an array: np.ndarray, "
    "NDArray[np.int32] or numba.float32[:, :]"
)
_PYTHON_TYPES = {float: "f8", int: "i8", bool: "?", complex: "c16"}
_NUMBERS = frozenset(map(np.dtype, "?bBhHiIlLqQfdFD"))


class Declared(NamedTuple):
    parameter: Parameter
    rank: int | None  # Of an array; None if the annotation doesn't say.


class Signature(NamedTuple):
    inputs: tuple[Declared, ...]
    returns: tuple[np.dtype[Any] | None, ...]  # Empty, or None, where the annotation doesn't say.


def read_signature(function: Callable[..., Any]) -> Signature:
    name, inputs = function.__name__, []
    try:
        hints = typing.get_type_hints(function)
    except (NameError, AttributeError, SyntaxError) as error:
        raise TypeError(f"{name}: its annotations can't be read: {error}") from None
    optional = False
    for parameter in inspect.signature(function).parameters.values():
        subject = f"{name}: parameter '{parameter.name}'"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"{name}: a jit function can't take *args or **kwargs")
        if parameter.name not in hints:
            raise TypeError(f"{subject} needs an annotation: {_CHOICES}")
        if parameter.default is None:
            raise TypeError(f"{subject} can't have None as its default")
        if optional and parameter.default is parameter.empty:
            raise TypeError(f"{subject} has no default, so put it before those that have one")
        optional = parameter.default is not parameter.empty
        hint = hints[parameter.name]
        element, rank = _array(hint) or (hint, 0)
        if (dtype := _number(element)) is None:
            raise TypeError(f"{subject} is annotated as {hint!r}, but must be {_CHOICES}")
        is_array, default = rank != 0, parameter.default if optional else None
        type_name = f"array of {dtype}" if is_array else str(dtype)
        inputs.append(
            Declared(Parameter(parameter.name, dtype, is_array, True, type_name, default), rank)
        )
    return Signature(tuple(inputs), _returns(hints.get("return")))


def _number(hint: Any) -> np.dtype[Any] | None:
    if _is_numba_type(hint) and hasattr(hint, "cast_python_value"):
        hint = getattr(np, hint.name, None)
    if isinstance(hint, type) and hint in _PYTHON_TYPES:
        return np.dtype(_PYTHON_TYPES[hint])
    return next((dtype for dtype in _NUMBERS if dtype.type is hint), None)


def _is_numba_type(hint: Any) -> bool:
    return type(hint).__module__.startswith("numba.")


def _array(hint: Any) -> tuple[Any, int | None] | None:
    """The type of an array's elements and its number of axes; None if it is no array."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is np.ndarray or hint is npt.NDArray:
        return float, None
    if origin is npt.NDArray:
        return arguments[0], None
    if origin is np.ndarray and len(arguments) == 2:
        axes, elements = map(typing.get_args, arguments)
        return elements[0] if elements else None, len(axes) if axes and ... not in axes else None
    if origin in (list, collections.abc.Sequence):
        element, rank = _array(arguments[0]) or (arguments[0], 0)
        return element, None if rank is None else rank + 1
    if _is_numba_type(hint) and hasattr(hint, "ndim"):
        return hint.dtype, hint.ndim
    return None


def _returns(hint: Any) -> tuple[np.dtype[Any] | None, ...]:
    if isinstance(hint, type) and issubclass(hint, tuple):
        return tuple(map(_number, typing.get_type_hints(hint).values()))
    if typing.get_origin(hint) is tuple:
        items = typing.get_args(hint)
        return () if ... in items else tuple(map(_number, items))
    return () if (dtype := _number(hint)) is None else (dtype,)
