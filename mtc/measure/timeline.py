"""What ran where and when, at a resolution that falls as the run grows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mtc.model.indexing import Array

WORKER = -1  # In place of a slot: the lane of whole orders.
LIMIT = 20_000
# The columns of a span. WHAT is a label's number, or on a worker's lane its main phase's.
LANE, WHAT, START, END, ACTIVE, CALLS = range(6)


class Lane(NamedTuple):
    device: str
    slot: int
    replica: int = 0

    @property
    def title(self) -> str:
        if self.slot == WORKER:
            return "worker"
        return f"slot {self.slot}" + (", second run" if self.replica else "")


class Timeline:
    def __init__(self) -> None:
        self.lanes: dict[tuple[str, int, int], int] = {}  # Numbers, by `Lane`.
        self.spans: Array = np.empty((0, 6))  # Replaced, never changed, so reports may share it.
        self.resolution = 0.0  # Spans that start this close together may have been merged.

    def add(self, spans: Array) -> None:
        self.spans = np.concatenate([self.spans, spans])
        if len(self.spans) <= LIMIT + 2 * len(self.lanes):
            return
        extent = max(np.ptp(self.spans[:, START]), 1e-6)
        self.resolution = max(self.resolution, extent / LIMIT)
        self.spans = _merged(self.spans, self.resolution)
        while len(self.spans) > LIMIT // 2 + len(self.lanes):
            self.resolution *= 2
            self.spans = _merged(self.spans, self.resolution)


def _merged(spans: Array, width: float) -> Array:
    """One span for each lane and cell of time, named after the longest in it."""
    cells = (spans[:, START] - spans[:, START].min()) // width
    keys = spans[:, LANE] * (cells.max() + 1) + cells
    order = np.lexsort((-spans[:, ACTIVE], keys))
    spans = spans[order]
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    merged = spans[firsts]
    merged[:, START] = np.minimum.reduceat(spans[:, START], firsts)
    merged[:, END] = np.maximum.reduceat(spans[:, END], firsts)
    merged[:, ACTIVE:] = np.add.reduceat(spans[:, ACTIVE:], firsts)
    return merged
