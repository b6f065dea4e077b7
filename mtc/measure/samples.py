"""Rows of raw times, turned into histograms and a timeline many at once."""

from __future__ import annotations

import numpy as np

from mtc.measure.histograms import Histograms
from mtc.measure.phases import CALL_PHASES
from mtc.measure.timeline import Timeline
from mtc.model.indexing import Array, Ints, ints
from mtc.model.messages import TaskTiming

_BUNDLE_PHASES = ("queue", "compile", "transfer", "launch", "check", "return")
_ROWS = 2048


class Samples:
    def __init__(self) -> None:
        self.histograms = Histograms()  # A series for each label and each of CALL_PHASES.
        self.timeline = Timeline()
        self.batches: list[tuple[float, ...]] = []  # Label, calls, and seconds to make one.
        self.shares: list[tuple[float, ...]] = []  # Label, calls, and each of _BUNDLE_PHASES.
        self.orders: list[tuple[float, ...]] = []  # Spans of the timeline.
        self.tasks: list[tuple[int, int, float, TaskTiming]] = []  # Lane, label, clock shift.

    def digest_if_many(self) -> None:
        if len(self.batches) + len(self.shares) + len(self.tasks) > _ROWS:
            self.digest()

    def digest(self) -> None:
        for rows, phases in ((self.batches, ("submit",)), (self.shares, _BUNDLE_PHASES)):
            if rows:
                table = np.array(rows)
                series = _series(table[:, :1], phases).ravel()
                self.histograms.add(series, table[:, 2:].ravel(), table[:, 1].repeat(len(phases)))
        if self.orders:
            self.timeline.add(np.array(self.orders))
        if self.tasks:
            self._digest_tasks()
        self.batches, self.shares, self.orders, self.tasks = [], [], [], []

    def _digest_tasks(self) -> None:
        rows = [(*head, task.calls, task.seconds, len(task.starts)) for *head, task in self.tasks]
        lanes, labels, shifts, calls, seconds, sampled = np.array(rows).T
        counts = sampled.astype(np.int64)
        starts = np.concatenate([row[-1].starts for row in self.tasks])
        ends = np.concatenate([row[-1].ends for row in self.tasks])
        series = _series(labels, ("kernel",)).repeat(counts)
        # On the host's clock a float steps by 0.24 µs. Within a step of the mean, that is better.
        means = (seconds / calls).repeat(counts)
        durations = np.where(abs(ends - starts - means) <= np.spacing(ends), means, ends - starts)
        self.histograms.add(series, durations, (calls / counts).repeat(counts))
        firsts = counts.cumsum() - counts
        first = np.minimum.reduceat(starts, firsts) + shifts
        last = np.maximum.reduceat(ends, firsts) + shifts
        self.timeline.add(np.column_stack([lanes, labels, first, last, last - first, calls]))


def _series(labels: Array, phases: tuple[str, ...]) -> Ints:
    return ints(labels * len(CALL_PHASES) + [CALL_PHASES.index(phase) for phase in phases])
