"""Rows of raw times, turned into histograms and a timeline many at once."""

from __future__ import annotations

import numpy as np

from mtc.measure.histograms import Histograms
from mtc.measure.phases import CALL_PHASES
from mtc.measure.timeline import Timeline
from mtc.model.indexing import Array, Ints, ints
from mtc.model.messages import TaskTiming

_BUNDLE_PHASES = ("queue", "return", "compile", "transfer", "launch", "check")
_MOST_NUMBERS = 1 << 14


class Samples:
    """Each list holds its rows end to end, which NumPy reads twice as fast as tuples."""

    def __init__(self) -> None:
        self.histograms = Histograms()  # A series for each label and each of CALL_PHASES.
        self.timeline = Timeline()
        self.batches: list[float] = []  # Label, calls, and seconds to make one.
        self.shares: list[float] = []  # Label, calls, and each of _BUNDLE_PHASES.
        self.orders: list[float] = []  # Spans of the timeline.
        self._tasks: list[float] = []
        self._starts: list[Array] = []
        self._ends: list[Array] = []

    def add_task(self, lane: int, label: int, shift: float, task: TaskTiming) -> None:
        self._tasks += lane, label, shift, task.calls, task.seconds, len(task.starts)
        self._starts.append(task.starts)
        self._ends.append(task.ends)

    def digest_if_many(self) -> None:
        if len(self.batches) + len(self.shares) + len(self._tasks) > _MOST_NUMBERS:
            self.digest()

    def digest(self) -> None:
        for rows, phases in ((self.batches, ("submit",)), (self.shares, _BUNDLE_PHASES)):
            if rows:
                table = _take(rows, 2 + len(phases))
                series = _series(table[:, :1], phases).ravel()
                self.histograms.add(series, table[:, 2:].ravel(), table[:, 1].repeat(len(phases)))
        if self.orders:
            self.timeline.add(_take(self.orders, 6))
        if self._tasks:
            self._digest_tasks()

    def _digest_tasks(self) -> None:
        lanes, labels, shifts, calls, seconds, sampled = _take(self._tasks, 6).T
        counts = sampled.astype(np.int64)
        starts, ends = np.concatenate(self._starts), np.concatenate(self._ends)
        self._starts, self._ends = [], []
        series = _series(labels, ("kernel",)).repeat(counts)
        # On the host's clock a float steps by 0.24 µs. Within a step of the mean, that is better.
        means = (seconds / calls).repeat(counts)
        durations = np.where(abs(ends - starts - means) <= np.spacing(ends), means, ends - starts)
        self.histograms.add(series, durations, (calls / counts).repeat(counts))
        firsts = counts.cumsum() - counts
        first = np.minimum.reduceat(starts, firsts) + shifts
        last = np.maximum.reduceat(ends, firsts) + shifts
        self.timeline.add(np.column_stack([lanes, labels, first, last, last - first, calls]))


def _take(rows: list[float], width: int) -> Array:
    table = np.fromiter(rows, float, len(rows)).reshape(-1, width)
    rows.clear()
    return table


def _series(labels: Array, phases: tuple[str, ...]) -> Ints:
    return ints(labels * len(CALL_PHASES) + [CALL_PHASES.index(phase) for phase in phases])
