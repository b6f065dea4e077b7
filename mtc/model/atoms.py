"""The types whose values can't change, and so need no freezing."""

import numbers
from typing import Any

import numpy as np

ATOMS = frozenset(
    {int, float, complex, bool, str, bytes, type(None)}
    | {np.dtype(code).type for code in "?bhilqBHILQefdFD"}
)


def plain(value: Any) -> Any:
    """A name or a setting without its class, such as a script's enum, which workers lack."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return value
    return int(value) if isinstance(value, numbers.Integral) else float(value)
