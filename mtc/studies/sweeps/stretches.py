"""Stretches of a sweep's rows, which are submitted together and can be cut up as they finish."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mtc.engine.journal.files import Survey
from mtc.language.future_array import FutureArray
from mtc.studies.sweeps.folder import Folder

_OPEN, _DONE, _CANCELLED = range(3)


class Stretch(NamedTuple):
    rows: range | np.ndarray
    amends: int | None = None  # If they failed before, the first row of the part that has them.

    def cut(self, some: slice) -> Stretch:
        return self._replace(rows=self.rows[some])

    @property
    def numbers(self) -> np.ndarray:
        rows = self.rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


def left_to_run(folder: Folder, count: int, file_columns: list[str]) -> Iterator[Stretch]:
    """The failed rows of each part, and the rows between the parts."""
    position = 0
    for start, length in [*folder.parts(), (count, 0)]:
        if position < start:
            yield Stretch(range(position, start))
        if length and len(failed := folder.failed_rows(start, file_columns)):
            yield Stretch(start + failed, start)
        position = start + length


class Submitted(NamedTuple):
    stretch: Stretch
    files: Survey
    futures: FutureArray

    def sizes(self) -> np.ndarray:
        """About how many bytes each row's result has so far."""
        ids, store = self.futures._ids, self.futures._intake.sink.store
        done = np.flatnonzero(store.settled(ids))
        succeeded = np.delete(done, list(store.failures(ids[done])))
        sizes = np.zeros(len(ids), np.int64)
        for some, values in store.resolve(ids[succeeded], 0) if len(succeeded) else ():
            rows = succeeded[some]
            sizes[rows] = values.nbytes // len(rows)
        return sizes

    def by_state(self) -> Iterator[tuple[Submitted, bool]]:
        """Pieces that are all open, all done or all cancelled; with True for the cancelled."""
        ids, store = self.futures._ids, self.futures._intake.sink.store
        states = np.where(store.settled(ids), _DONE, _OPEN)
        done = np.flatnonzero(states)
        cancelled = [row for row, failure in store.failures(ids[done]).items() if failure.cancelled]
        states[done[cancelled]] = _CANCELLED
        return ((piece, state == _CANCELLED) for piece, state in self._by(states))

    def by_size(self, nbytes: int) -> list[Submitted]:
        """Itself, unless it is several times that large."""
        totals = np.cumsum(self.sizes())
        return [self] if totals[-1] < 2 * nbytes else [p for p, _ in self._by(totals // nbytes)]

    def _by(self, keys: np.ndarray) -> Iterator[tuple[Submitted, int]]:
        changes = np.flatnonzero(np.diff(keys)) + 1
        for start, stop in itertools.pairwise([0, *changes.tolist(), len(keys)]):
            some = slice(start, stop)
            yield Submitted(self.stretch.cut(some), self.files, self.futures[some]), keys[start]
