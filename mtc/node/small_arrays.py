"""Keeps the small arrays that Python calls return by column, as a kernel's outputs are.

A pickle for each would cost more than a short call, here and in whatever reads them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mtc.model.arrays import NUMBER_TYPES, Arrays, Shape
from mtc.model.blobs import BLOB_BYTES
from mtc.model.indexing import Ints, groups, ints
from mtc.model.results import Results
from mtc.model.values import Objects, Outputs, take

_TYPE_NUMBERS = {dtype: number for number, dtype in enumerate(NUMBER_TYPES)}


class SmallArray(NamedTuple):
    type_number: int
    shape: Shape
    data: bytes

    @classmethod
    def of(cls, value: Any) -> SmallArray | None:
        """None if it is something else, or would not come back just as it is."""
        if type(value) is not np.ndarray or value.nbytes >= BLOB_BYTES:
            return None
        number, shape = _TYPE_NUMBERS.get(value.dtype), value.shape
        if number is None or not shape or value.dtype.metadata or value.flags.fnc:
            return None
        return cls(number, shape, value.tobytes())

    def thaw(self) -> np.ndarray:
        return np.frombuffer(self.data, NUMBER_TYPES[self.type_number]).reshape(self.shape).copy()


def by_column(ids: Ints, results: list[Any]) -> Results:
    """One piece for the small arrays of each type, and one for all other results."""
    if SmallArray not in set(map(type, results)):
        return [(ids, Objects(results))]
    numbers = ints([each[0] if type(each) is SmallArray else -1 for each in results])
    pieces: Results = []
    for number, rows in groups(numbers):
        items = take(results, rows)
        if number < 0:
            pieces.append((ids[rows], Objects(items)))
        else:
            arrays = Arrays.of_snapshots(NUMBER_TYPES[number], [item[1:] for item in items])
            pieces.append((ids[rows], Outputs(("",), (arrays,))))
    return pieces
