"""Turns a column of cells into the values that its parameter takes."""

from __future__ import annotations

import functools
import json
import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mtc.language.base import Input
from mtc.studies.sweeps import hints
from mtc.studies.sweeps.errors import TableError
from mtc.studies.sweeps.numerals import BadCell, Convention, Numerals, agreed, matches, refuse
from mtc.studies.sweeps.reading import Cells
from mtc.studies.sweeps.results import spread

TRUE = ("true", "yes", "1", "1.0")
FALSE = ("false", "no", "0", "0.0")
_EMPTY = "is empty or NaN; fill it in or delete the row"


class Need(NamedTuple):
    """What a parameter takes. With no dtype, the cells decide."""

    dtype: np.dtype | None = None
    is_array: bool = False
    make: Callable[[Any], Any] | None = None  # For a Python type that no dtype stands for.
    optional: bool = False  # An empty cell is None.

    @classmethod
    def of(cls, given: Input) -> Need:
        name, optional = hints.outline(given.annotation)
        if name in hints.SIMPLE:
            return cls(np.dtype(name), optional=optional)
        return cls(given.dtype, given.is_array, hints.MAKERS.get(name), optional)

    @property
    def kind(self) -> str:
        if self.make:
            return "made"
        if self.is_array or (self.dtype is not None and self.dtype.shape):
            return "array"
        return "any" if self.dtype is None else _KINDS.get(self.dtype.kind, "object")


_KINDS = {"i": "int", "u": "int", "f": "float", "b": "bool", "U": "text", "T": "text"}


def convert(cells: Cells, needs: Mapping[int, Need]) -> dict[int, pd.Series]:
    """The columns at the given positions, checked and converted."""
    columns = {at: cells.frame.iloc[:, at] for at in needs}
    filled, numerals = {}, {}
    for at, need in needs.items():
        gaps = _gaps(columns[at], need, cells.typed)
        if need.optional and gaps.any():
            filled[at], columns[at] = ~gaps, columns[at][~gaps]
        with _blame(cells, columns[at]):
            refuse(gaps & (not need.optional), _EMPTY)
            if _is_written_out(columns[at], need, cells.typed):
                numerals[at] = Numerals(_text(columns[at]))
    numeric = [column for column in numerals.values() if column.valid.all()]
    convention = agreed(numeric, cells.convention)
    for at, need in needs.items():
        with _blame(cells, columns[at]):
            if at in numerals:
                columns[at] = _from_text(columns[at], numerals[at], need, convention)
            columns[at] = _checked(columns[at], need, cells.typed)
    for at, present in filled.items():
        whole = spread(columns[at].astype(object), present)
        columns[at] = whole.set_axis(cells.frame.index).rename(columns[at].name)
    return columns


@contextmanager
def _blame(cells: Cells, column: pd.Series) -> Iterator[None]:
    try:
        yield
    except BadCell as bad:
        (row,) = column.index[[bad.position]].tolist()
        (value,) = column.iloc[[bad.position]].tolist()
        place = f"{cells.source}, row {row!r}, column '{str(column.name).strip()}'"
        if bad.problem != _EMPTY:
            raise TableError(f"{place}: {reprlib.repr(value)} {bad.problem}") from None
        # What else is in the row shows it to be a total, a line of units or a footnote.
        rest = [str(cell)[:30] for cell in cells.frame.iloc[bad.position].dropna()]
        shown = " | ".join([text for text in rest if text][:6])
        raise TableError(f"{place}: the cell {_EMPTY}, which holds: {shown}") from None


def _gaps(column: pd.Series, need: Need, typed: bool) -> np.ndarray:
    if typed and need.optional:  # There, empty text is meant as text.
        return column.isna().to_numpy()
    none_is_a_value = typed and need.kind in ("any", "made")
    if column.dtype != object:
        gaps = column.isna().to_numpy()
        if isinstance(column.dtype, pd.StringDtype) and not none_is_a_value:
            gaps = gaps | column.eq("").to_numpy(bool, na_value=True)
    elif none_is_a_value:
        gaps = np.array([_is_nan(cell) for cell in column], bool)
    else:
        gaps = column.isna().to_numpy() | np.array([type(c) is str and not c for c in column], bool)
    return gaps


def _is_nan(value: Any) -> bool:
    return value is pd.NA or (isinstance(value, float) and value != value)


def _is_written_out(column: pd.Series, need: Need, typed: bool) -> bool:
    """Whether the column may hold numbers that have to be read from text."""
    if need.kind == "any":
        nested = column.dtype == object and any(isinstance(cell, list | dict) for cell in column)
        return not typed and not nested
    return need.kind in ("int", "float") and column.dtype.kind not in "iufb"


def _text(column: pd.Series) -> pa.Array:
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(str)
    text = pa.array(column, pa.large_string())
    return pc.utf8_trim_whitespace(text.combine_chunks() if hasattr(text, "chunks") else text)


def _from_text(column: pd.Series, cells: Numerals, need: Need, convention: Convention) -> pd.Series:
    if need.kind == "any":
        if matches(cells.text, "(?i)^(true|false)$").all():
            return _flags(column)
        if matches(cells.text, r"^\[.*\]$").all():
            with suppress(BadCell):  # Else it is text, such as the unit [m].
                return _each(column, _array)
        is_code = matches(cells.text, r"^0\d+$").any()  # Such as 007.
        if is_code or np.count_nonzero(cells.valid) * 2 < len(column):
            return column
        refuse(
            ~cells.valid,
            "is not a number, unlike most of its column; "
            "if the column is text, annotate the parameter as `str`",
        )
    text = cells.plain(convention, whole=need.kind == "int")
    whole = need.kind == "int" or (need.kind == "any" and matches(text, r"^-?\d+$").all())
    values = pc.cast(text, pa.float64()).to_numpy()
    if (infinite := np.isinf(values)).any():
        refuse(infinite & matches(text, r"\d"), "is too large for a floating-point number")
    return pd.Series(_integers(text, values) if whole else values, column.index, name=column.name)


def _integers(text: pa.Array, rounded: np.ndarray) -> np.ndarray:
    """Exact, where going by way of a float would change a 64-bit seed."""
    with suppress(pa.ArrowInvalid):
        return pc.cast(text, pa.int64()).to_numpy()
    _refuse_fractions(rounded)
    integers = [int(Decimal(cell)) for cell in text.to_pylist()]
    return pd.Series(integers, dtype=object).infer_objects().to_numpy()


def _refuse_fractions(values: np.ndarray) -> None:
    refuse((values != np.floor(values)) | np.isinf(values), "is not a whole number")


def _each(column: pd.Series, change: Callable[[int, Any], Any]) -> pd.Series:
    cells = np.fromiter(map(change, range(len(column)), column), object, len(column))
    return pd.Series(cells, column.index, dtype=object, name=column.name)


def _made(make: Callable[[Any], Any], typed: bool, position: int, cell: Any) -> Any:
    try:
        return cell if typed and type(cell) not in (str, np.ndarray) else make(cell)
    except (TypeError, ValueError) as error:
        raise BadCell(position, f"doesn't fit the parameter's annotation: {error}") from None


def _checked(column: pd.Series, need: Need, typed: bool) -> pd.Series:
    if need.make:
        return _each(column, functools.partial(_made, need.make, typed))
    if need.kind in ("int", "float"):
        assert need.dtype is not None
        return _in_range(column, need.dtype)
    if need.kind == "bool":
        return _flags(column)
    if need.kind == "text":
        if column.dtype != object:
            return column.astype(str)
        return _each(column, lambda _, cell: cell if isinstance(cell, str) else str(cell))
    if need.kind == "array":
        return _each(column, _array)
    return column.astype(object) if column.dtype.kind in "mM" else column


def _in_range(column: pd.Series, dtype: np.dtype) -> pd.Series:
    values = column.to_numpy()
    if dtype.kind == "f":
        if values.dtype.kind == "f" and values.dtype.itemsize <= dtype.itemsize:
            return column
        with np.errstate(over="ignore"):
            overflowed = np.isinf(values.astype(dtype))
        if overflowed.any():
            refuse(overflowed & np.isfinite(values), f"is too large for {dtype}")
        return column
    if values.dtype.kind == "f":
        _refuse_fractions(values)
    limits = np.iinfo(dtype)
    if len(values) and (int(values.min()) < limits.min or int(values.max()) > limits.max):
        outside = [not limits.min <= int(value) <= limits.max for value in values]
        refuse(np.array(outside), f"is outside {dtype}'s range, {limits.min} to {limits.max}")
    widest = np.uint64 if dtype == np.uint64 else np.int64
    return column if values.dtype.kind in "iu" else column.astype(widest)


def _flags(column: pd.Series) -> pd.Series:
    if column.dtype == bool:
        return column
    words = column.astype(str).str.strip().str.lower()
    refuse(~words.isin(TRUE + FALSE).to_numpy(), "is not true, false, yes, no, 1 or 0")
    return words.isin(TRUE)


def _array(position: int, cell: Any) -> Any:
    """A cell's array. In a text file it is written as a JSON list."""
    if isinstance(cell, np.ndarray) and cell.dtype == object:  # Parquet's lists of lists.
        return [_array(position, item) for item in cell]
    if not isinstance(cell, str | list | int | float):
        return cell
    with suppress(ValueError):
        values = json.loads(cell) if isinstance(cell, str) else cell
        if isinstance(values, list) and np.array(values).dtype.kind in "biufc":
            return values
    raise BadCell(position, "is not an array of numbers, such as [1, 2, 3]")
