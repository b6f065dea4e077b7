"""Passes a large array from one Python call straight to the next, where no one could tell.

Freezing a result into shared memory costs more than many tasks do. It can be skipped when the
array has one consumer, in the same leg, and nothing else refers to its memory.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from mtc.model.indexing import Mask
from mtc.model.segments import is_mapping
from mtc.node.legs import Leg


class Unfrozen:
    __slots__ = ("array",)

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def take(self) -> np.ndarray:
        """Keeps no reference, so that the next call may hand the array on in turn."""
        array = self.array
        del self.array
        return array


def sole_consumers(leg: Leg) -> Mask:
    """The rows whose value is read once, by a call that can't be skipped or tried again."""
    final = np.repeat([not p.task.options.retries for p in leg.parts], [p.count for p in leg.parts])
    inputs, uses = (np.bincount(rows, minlength=leg.count) for rows in (leg.targets, leg.sources))
    found = np.zeros(leg.count, bool)
    found[leg.sources] = (final & (inputs == 1))[leg.targets]
    return found & (uses == 1) & ~leg.keep


def has_memory_to_itself(array: np.ndarray) -> bool:
    """Whether whatever it is a view of is used by nothing else."""
    if not array.flags.writeable or array.dtype.hasobject:
        return False
    base: Any = array.base
    held_once = [object()]
    expected = held_once[0]
    while isinstance(base, np.ndarray):
        if sys.getrefcount(base) != sys.getrefcount(expected):
            return False
        base = base.base
    return base is None or is_mapping(base)
