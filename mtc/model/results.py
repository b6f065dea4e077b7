"""The values of many calls, in pieces."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from mtc.model.arrays import Arrays, host_bytes
from mtc.model.indexing import Ints, locate, nonzero, run_of
from mtc.model.values import Objects, Outputs, Values

Results: TypeAlias = list[tuple[Ints, Values]]  # Call ids, and their values row by row.

_FEW_PIECES = 4
_SMALL_BYTES = 1 << 14


def keep_rows(results: Results, rising: Ints) -> Results:
    """The results of these calls only."""
    kept = ((held, values, nonzero(locate(rising, held) >= 0)) for held, values in results)
    return [(held[rows], values[run_of(rows)]) for held, values, rows in kept if len(rows)]


def merged(results: Results) -> Results:
    """The same in fewer pieces, since each piece costs more to handle than a small one to copy."""
    if len(results) <= _FEW_PIECES:
        return results
    alike: dict[Any, Results] = {}
    for piece in results:
        alike.setdefault(_layout(piece[1]), []).append(piece)
    apart = alike.pop(None, [])
    return apart + [_join(pieces) for pieces in alike.values()]


def _layout(values: Values) -> Any:
    if isinstance(values, Objects):
        return Objects
    if values.nbytes > _SMALL_BYTES or any(each.kinds is not None for each in values.arrays):
        return None
    return values.names, *((each.dtype, each.shapes[0]) for each in values.arrays)


def _join(pieces: Results) -> tuple[Ints, Values]:
    ids, first = np.concatenate([held for held, _ in pieces]), pieces[0][1]
    parts: list[Any] = [values for _, values in pieces]
    values: Values
    if isinstance(first, Objects):
        values = Objects([item for part in parts for item in part.items])
    else:
        columns = zip(*(part.arrays for part in parts), strict=True)
        data = [np.concatenate([host_bytes(each.data) for each in column]) for column in columns]
        pairs = zip(first.arrays, data, strict=True)
        values = Outputs(
            first.names, tuple(Arrays(a.dtype, d, len(ids), a.shapes) for a, d in pairs)
        )
    order = np.argsort(ids, kind="stable")
    return ids[order], values[order]
