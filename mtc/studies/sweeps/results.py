"""Lays the values of a map out as columns beside its parameters."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mtc.language.future_array import FutureArray
from mtc.studies.sweeps import names

RESULT, ERROR = "result", "error"
_NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)


def collect(futures: FutureArray, output_names: Sequence[str]) -> pd.DataFrame:
    """Waits for every row. Gives a column for each output, then the error of each row."""
    failures = futures.exceptions()
    errors = np.full(len(futures), None, object)
    succeeded = np.ones(len(futures), bool)
    for row, error in failures.items():
        errors[row] = f"{type(error).__name__}: {error}".removesuffix(": ")
        succeeded[row] = False
    values = (futures[succeeded] if failures else futures).result()

    columns: dict[Hashable, pd.Series] = {}
    outputs = _by_name(values, output_names)
    for label, cells in zip(output_labels(outputs), outputs.values(), strict=True):
        columns[label] = spread(_column(cells), succeeded)
    columns[ERROR] = pd.Series(errors, dtype=object, copy=False)
    return pd.DataFrame(columns, copy=False)


def output_labels(outputs: Collection[str]) -> list[str]:
    """A fit may well return its own "error"."""
    return [names.unused(name, "_out", outputs) if name == ERROR else name for name in outputs]


def beside(table: pd.DataFrame, outcome: pd.DataFrame, used: Collection[Hashable]) -> pd.DataFrame:
    """Both side by side. Where a name is in both, each column is kept.

    An output named like a parameter becomes NAME_out. A column that was only carried through,
    such as the result of an earlier sweep, gives way and becomes NAME_in.
    """
    taken = {*table.columns, *outcome.columns}
    clashes = [name for name in outcome if name in table]
    outputs = {n: names.unused(n, "_out", taken) for n in clashes if n in used and n != ERROR}
    inputs = {n: names.unused(n, "_in", taken) for n in clashes if n not in outputs}
    columns = {inputs.get(name, name): column for name, column in table.items()}
    for name, column in outcome.items():
        columns[outputs.get(name, name)] = column.set_axis(table.index)
    return pd.DataFrame(columns, copy=False)


def _by_name(values: Any, output_names: Sequence[str]) -> dict[str, Any]:
    """The cells of each output, from stacked arrays or from a value for each row."""
    if isinstance(values, tuple):
        fields = output_names or getattr(values, "_fields", None)
        fields = fields or [f"{RESULT}_{number}" for number in range(len(values))]
        return dict(zip(fields, values, strict=True))
    single = output_names[0] if output_names else RESULT
    if not len(values):
        return dict.fromkeys(output_names or [RESULT], values)
    if isinstance(values, np.ndarray) or not any(map(_has_fields, set(map(type, values)))):
        return {single: values}
    records = [_fields(value, output_names, single) for value in values]
    keys = dict.fromkeys(itertools.chain.from_iterable(records))
    return {str(key): [record.get(key) for record in records] for key in keys}


def _has_fields(kind: type) -> bool:
    named = hasattr(kind, "_fields") or dataclasses.is_dataclass(kind)
    return named or issubclass(kind, Mapping | pd.Series)


def _fields(value: Any, output_names: Sequence[str], single: str) -> Mapping[Any, Any]:
    if type(value) is dict:
        return value
    if isinstance(value, Mapping | pd.Series):
        return dict(value)
    if hasattr(value, "_fields"):
        return dict(zip(output_names or value._fields, value, strict=True))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {} if value is None else {single: value}


def _column(cells: Any) -> pd.Series:
    if isinstance(cells, np.ndarray):
        # `out={"price": 1}` is how C programmers ask for one number.
        cells = cells[:, 0] if cells.shape[1:] == (1,) else cells
        if cells.ndim == 1 and not cells.dtype.names:
            return pd.Series(cells, copy=False)
        return _objects(cells)
    kinds = set(map(type, cells))
    if np.ndarray in kinds:
        cells = [cell[()] if getattr(cell, "ndim", None) == 0 else cell for cell in cells]
        kinds = set(map(type, cells))
    if type(None) in kinds and len(kinds) > 1:
        present = np.array([cell is not None for cell in cells])
        return spread(_column([cell for cell in cells if cell is not None]), present)
    if kinds and all(issubclass(kind, _NUMBERS) for kind in kinds):
        return _numbers(cells, kinds)
    return _objects(cells)


def _numbers(cells: list[Any], kinds: set[type]) -> pd.Series:
    if kinds in ({int}, {float}):  # Several times faster than pandas' search for a type.
        with contextlib.suppress(OverflowError):
            return pd.Series(np.array(cells, next(iter(kinds))), copy=False)
    return pd.Series(cells)


def _objects(cells: Any) -> pd.Series:
    return pd.Series(np.fromiter(cells, object, len(cells)), dtype=object, copy=False)


def spread(column: pd.Series, present: np.ndarray) -> pd.Series:
    """The column with gaps put in. Integers stay exact, where NaN would make them floats."""
    if len(column) == len(present):
        return column
    if column.dtype == object:
        cells = np.full(len(present), None, object)
        cells[present] = column.to_numpy()
        return pd.Series(cells, dtype=object, copy=False)
    if column.dtype.kind in "iub":
        column = column.convert_dtypes()
    positions = np.where(present, np.cumsum(present) - 1, -1)
    return pd.Series(column.array.take(positions, allow_fill=True))
