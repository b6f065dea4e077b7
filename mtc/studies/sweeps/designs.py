"""Tables of parameters: grids, samples and seeds."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mtc.studies.sweeps.errors import TableError

MAX_ROWS = 200_000_000
SEED_BITS = 31  # Such a seed fits an `int`, a spreadsheet's cell and `np.random.seed`.
METHODS = {"sobol": "Sobol", "halton": "Halton", "lhs": "LatinHypercube", "random": None}
LATIN_SPELLINGS = ("latin", "latin_hypercube", "latin-hypercube", "latin hypercube")


def grid(**axes: Any) -> pd.DataFrame:
    """Every combination of the axes' values. The last axis changes fastest.

    An axis is a list, range or array. A single value, text included, is the same in every row.
    """
    if not axes:
        raise TableError("grid needs an axis, such as grid(rate=[1, 2, 5])")
    return cross([_axis(name, values).to_frame(name) for name, values in axes.items()])


def cross(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Every combination of one row from each table."""
    if len(tables) == 1:
        return tables[0]
    sizes = [len(table) for table in tables]
    check_size(math.prod(sizes))
    columns = {}
    for number, table in enumerate(tables):
        inner, outer = math.prod(sizes[number + 1 :]), math.prod(sizes[:number])
        rows = np.tile(np.repeat(np.arange(len(table)), inner), outer)
        for name, column in table.items():
            columns[name] = pd.Series(column.array.take(rows), dtype=column.dtype, copy=False)
    return pd.DataFrame(columns, copy=False)


def sample(
    count: int | None = None, /, method: str = "sobol", seed: int | None = 0, **ranges: Any
) -> pd.DataFrame:
    """`count` points spread over the ranges by "sobol", "halton", "lhs" or "random".

    A range is `(low, high)`, `(low, high, "log")`, or `(low, high, "int")` with both ends included.
    """
    if count is None:  # `n` is also a common parameter of kernels, so it is free otherwise.
        count = ranges.pop("n", None)
    if not isinstance(count, numbers.Integral) or count < 1:
        raise TableError(f"sample needs a number of points first, 1 or more, not {count!r}")
    if not ranges:
        raise TableError("sample needs a range, such as sample(64, rate=(3, 4))")
    check_size(int(count))
    points = _unit_points(int(count), len(ranges), method, seed)
    pairs = zip(ranges.items(), points.T, strict=True)
    return pd.DataFrame({name: _stretch(name, span, unit) for (name, span), unit in pairs})


def row_seeds(count: int, seed: int) -> np.ndarray:
    """A distinct seed for each row, which depends on `seed` and the row's position alone."""
    mask = 2**SEED_BITS - 1
    seeds = np.arange(count, dtype=np.uint32)
    if operator.index(seed) < 0:
        raise TableError(f"seed must be 0 or more, not {seed}")
    for key in np.random.SeedSequence(seed).generate_state(4):
        # Each step can be undone, so no two rows meet.
        seeds += key
        seeds *= np.uint32(0x2C1B3C6D)
        seeds &= mask
        seeds ^= seeds >> 15
    return seeds.astype(np.int64)


def check_size(rows: int) -> None:
    if rows > MAX_ROWS:
        raise TableError(
            f"the table would have {rows:,} rows, and the limit is {MAX_ROWS:,}: "
            "use fewer values, or mtc.sample"
        )


def _axis(name: str, values: Any) -> pd.Series:
    if isinstance(values, set | frozenset):
        raise TableError(f"axis '{name}' is a set, which has no order: pass sorted({name})")
    if isinstance(values, range):
        check_size(len(values))
        values = np.arange(values.start, values.stop, values.step)
    single = isinstance(values, str | bytes | Mapping) or getattr(values, "ndim", None) == 0
    if single or not isinstance(values, Iterable):
        values = [values[()] if isinstance(values, np.ndarray) else values]
    if getattr(values, "ndim", None) == 1:
        axis = pd.Series(values).reset_index(drop=True)
    else:
        axis = column_of(list(values))
    if axis.empty:
        raise TableError(f"axis '{name}' has no values")
    return axis


def column_of(values: list[Any]) -> pd.Series:
    """A column in which None stays None, where pandas would make it NaN."""
    column = pd.Series(values, dtype=object)
    return column if any(value is None for value in values) else column.infer_objects()


def _unit_points(count: int, dimensions: int, method: str, seed: int | None) -> np.ndarray:
    method = "lhs" if method.lower() in LATIN_SPELLINGS else method.lower()
    if method not in METHODS:
        raise TableError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    generator = np.random.default_rng(seed)
    if (sampler_name := METHODS[method]) is None:
        return generator.random((count, dimensions))
    from scipy.stats import qmc

    sampler = getattr(qmc, sampler_name)(dimensions, rng=generator)
    if method == "sobol":  # SciPy draws these in powers of two.
        return sampler.random_base2((count - 1).bit_length())[:count]
    return sampler.random(count)


def _stretch(name: str, span: Any, unit: np.ndarray) -> np.ndarray:
    match span:
        case [numbers.Real(), numbers.Real(), *rest] if rest in ([], ["linear"], ["log"], ["int"]):
            low, high = span[:2]
        case _:
            raise TableError(
                f"range '{name}' must be (low, high), (low, high, 'log') or (low, high, 'int'), "
                f"not {span!r}"
            )
    if not -math.inf < low < high < math.inf:
        raise TableError(f"range '{name}' needs finite ends with low < high, not {span!r}")
    if rest == ["log"]:
        if low <= 0:
            raise TableError(f"range '{name}' is logarithmic, so its ends must be above 0")
        return np.clip(np.exp(math.log(low) + unit * math.log(high / low)), low, high)
    if rest == ["int"]:
        if low % 1 or high % 1:
            raise TableError(f"range '{name}' is of integers, so its ends must be whole")
        return int(low) + (unit * (high - low + 1)).astype(np.int64)
    return low + unit * (high - low)
