"""What every kind of task has in common."""

from __future__ import annotations

import abc
import difflib
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from mtc.language.future import Future
from mtc.language.future_array import FutureArray
from mtc.model.arrays import on_device
from mtc.model.atoms import ATOMS, plain
from mtc.model.task import Options

MOST_ROWS = 1 << 31


class Input(NamedTuple):
    """A parameter that callers may pass."""

    name: str
    dtype: np.dtype[Any] | None
    is_array: bool
    required: bool
    annotation: str = ""  # A Python parameter's, as text.


class TaskBase(abc.ABC):
    name: str
    takes_any_keyword = False
    output_names: tuple[str, ...] = ()

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> Future: ...

    @property
    @abc.abstractmethod
    def inputs(self) -> tuple[Input, ...]: ...

    @abc.abstractmethod
    def map(self, /, *args: Any, **kwargs: Any) -> FutureArray:
        """One call for each row.

        Lists, ranges, Series, arrays (along their first axis), iterators and `FutureArray`s are
        columns, and must be of one length. Anything else is repeated.
        """

    @abc.abstractmethod
    def partial(self, /, **fixed: Any) -> Self:
        """The same task with some arguments given, and captured now."""

    @abc.abstractmethod
    def options(self, /, **overrides: Any) -> Self:
        """The same task with other options."""

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __repr__(self) -> str:
        names = ", ".join(parameter.name for parameter in self.inputs if parameter.required)
        return f"<mtc task {self.name}({names})>"


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_amount(value: Any) -> bool:
    return (
        isinstance(value, numbers.Real)
        and not isinstance(value, bool)
        and 0 <= float(value) < math.inf
    )


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "verify": (lambda v: isinstance(v, bool | None) or v == "sample", "True, False or 'sample'"),
    "tolerance": (lambda v: v is None or _is_amount(v), "a number from 0 up, or None"),
    "retries": (lambda v: _is_count(v) and v >= 0, "an int from 0 up"),
    "timeout": (lambda v: v is None or (_is_amount(v) and v > 0), "seconds above 0, or None"),
    "journal": (lambda v: isinstance(v, bool), "True or False"),
    "priority": (_is_count, "an int"),
    "on": (lambda v: v in (None, "gpu", "cpu", "any"), "'gpu', 'cpu' or 'any'"),
}


def with_options(subject: str, options: Options, overrides: Mapping[str, Any]) -> Options:
    for name, value in overrides.items():
        if name not in _RULES:
            raise TypeError(f"{subject}: there is no option {name!r}{hint(name, _RULES)}")
        accepts, expected = _RULES[name]
        if not accepts(value):
            raise ValueError(f"{subject}: {name} must be {expected}, not {value!r}")
    return options._replace(**{name: plain(value) for name, value in overrides.items()})


def hint(name: str, known: Iterable[str]) -> str:
    known = list(known)
    if near := difflib.get_close_matches(str(name), known, 1):
        return f". Did you mean {near[0]!r}?"
    return f". It has: {', '.join(known) or 'none'}."


def as_column(
    value: Any, capture: Callable[[Any], Any]
) -> list[Any] | range | np.ndarray | FutureArray | None:
    """The rows of an argument of `map`, or None if it is to be repeated.

    An iterator may refill one object, so `capture` gets each of its rows as it comes.
    """
    if isinstance(value, list | range | FutureArray):
        return value
    if isinstance(value, Iterator):
        return [row if type(row) in ATOMS else capture(row) for row in value]
    if not hasattr(value, "ndim") or hasattr(value, "columns") or not value.ndim:
        return None
    if on_device(value):
        return value.get() if hasattr(value, "get") else np.asarray(value.cpu())
    return np.asanyarray(value) if hasattr(value, "__array__") else None


def with_exact_integers(value: Any) -> Any:
    """For Python code. In an array, pandas makes floats of integers that have a gap among them."""
    if not hasattr(type(value), "isna") or value.ndim != 1 or isinstance(value.dtype, np.dtype):
        return value
    return list(value) if value.dtype.kind in "iuO" and value.isna().any() else value


def row_count(task_name: str, columns: Mapping[Any, Any]) -> int:
    """The one length of these columns, by argument. Repeated arguments are None."""
    lengths = {name: len(column) for name, column in columns.items() if column is not None}
    if not lengths:
        raise TypeError(
            f"{task_name}.map needs at least one column: a list, range, array, Series, iterator "
            "or FutureArray. A tuple is repeated, not mapped over."
        )
    if len(counts := set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise ValueError(
            f"{task_name}.map needs columns of one length, but {found}. "
            "Bind an array that all calls share with partial()."
        )
    if (count := counts.pop()) > MOST_ROWS:
        raise ValueError(f"{task_name}.map takes at most {MOST_ROWS:,} rows; split it into several")
    return count
