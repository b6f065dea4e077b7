"""One integer for each row, stored as compactly as its pattern allows."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from mtc.model.indexing import Array, Ints, Rows, is_uniform

Series: TypeAlias = "int | range | Array"


def compact(series: Any) -> Any:
    return series.item(0) if isinstance(series, np.ndarray) and is_uniform(series) else series


def stepped(first: int, step: int, count: int) -> range | int:
    return range(first, first + step * count, step) if step and count > 1 else first


def number(series: Series) -> Any:
    """An int or an array, for arithmetic."""
    return (
        np.arange(series.start, series.stop, series.step) if isinstance(series, range) else series
    )


def dense(series: Series, count: int) -> Ints:
    return np.full(count, series) if isinstance(series, int) else number(series)


def shifted(series: Series, by: Series) -> Series:
    if type(series) is not range:
        return series + number(by)
    if type(by) is int:
        return range(series.start + by, series.stop + by, series.step)
    return number(series) + number(by)


def pick(series: Series, rows: Rows) -> Series:
    if isinstance(series, int):
        return series
    return series[rows] if isinstance(rows, slice) else number(series)[rows]


def look_up(table: Array, series: Series) -> Any:
    if isinstance(series, int):
        return table.item(series)
    return table[series.start : series.stop] if isinstance(series, range) else table[series]


def total(series: Series, count: int) -> int:
    return series * count if isinstance(series, int) else int(number(series).sum())


def largest(series: Series) -> int:
    return series if isinstance(series, int) else int(number(series).max())


def least(values: Any, limit: Any) -> Any:
    return np.minimum(values, limit) if isinstance(values, np.ndarray) else min(values, limit)


def starts(sizes: Series, count: int) -> Series:
    """Where each row begins when they are laid end to end."""
    if isinstance(sizes, int):
        return stepped(0, sizes, count)
    return np.cumsum(sizes) - sizes
