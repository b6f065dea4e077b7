"""Runs a sweep a stretch of rows at a time, so that its results need not fit in memory."""

from __future__ import annotations

import collections
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mtc.language.base import TaskBase
from mtc.language.future_array import FutureArray
from mtc.studies.sweeps.folder import Folder, opened
from mtc.studies.sweeps.identity import identify
from mtc.studies.sweeps.matching import Matched
from mtc.studies.sweeps.reading import with_index_as_columns
from mtc.studies.sweeps.results import beside, collect
from mtc.studies.sweeps.writing import to_arrow

FIRST_ROWS = 4  # Until something finishes, a row may be of any size.
PART_BYTES = 32 << 20
PART_SECONDS = 10.0  # About what an interruption costs.
PENDING_BYTES = 8 * PART_BYTES
PENDING_PARTS = 3  # Enough for quick tasks: one is written while the others run.
PATIENCE_SECONDS = 0.5
ROW_OVERHEAD_BYTES = 128


class _Stretch(NamedTuple):
    start: int  # The first row of the part that it belongs in.
    rows: np.ndarray
    is_retry: bool


class _Pace:
    """Sizes parts by the time and the memory that finished rows took."""

    def __init__(self) -> None:
        self.part_rows = FIRST_ROWS
        self._began = time.monotonic()
        self._finished = 0
        self._row_bytes = ROW_OVERHEAD_BYTES

    def has_room(self, pending_rows: int) -> bool:
        return (pending_rows + self.part_rows) * self._row_bytes <= PENDING_BYTES

    def learn(self, rows: int, nbytes: int, succeeded: int) -> None:
        self._finished += rows
        self._row_bytes = max(self._row_bytes, ROW_OVERHEAD_BYTES + nbytes // max(succeeded, 1))
        by_time = self._finished * PART_SECONDS / (time.monotonic() - self._began)
        by_size = PART_BYTES // self._row_bytes
        # Later rows may be far larger than the first, and failed ones show no size at all.
        by_growth = rows * (16 if succeeded else 2)
        self.part_rows = max(1, int(min(by_time, by_size, max(by_growth, self.part_rows))))


def run_to_folder(task: TaskBase, matched: Matched, path: Path) -> int:
    """Runs the rows that have not yet succeeded there. Returns how many rows failed."""
    table = with_index_as_columns(matched.frame)
    pace = _Pace()
    pending: collections.deque[tuple[_Stretch, FutureArray]] = collections.deque()
    failed = 0

    with opened(path, identify(task, table), len(table)) as folder:
        stretches = _stretches(folder, len(table), pace)

        def submit() -> bool:
            if pending and not pace.has_room(sum(len(futures) for _, futures in pending)):
                return False
            if (stretch := next(stretches, None)) is not None:
                pending.append((stretch, task.map(**matched.arguments(stretch.rows))))
            return stretch is not None

        while True:
            while len(pending) < PENDING_PARTS and submit():
                pass
            if not pending:
                break
            # While the oldest part is slow to come, devices may be idle: give them more.
            while not _finishes(pending[0][1]) and submit():
                pass
            stretch, futures = pending.popleft()
            outcome = collect(futures, task.output_names)
            del futures
            part = to_arrow(beside(table.iloc[stretch.rows], outcome, matched.headings.values()))
            succeeded = int(outcome.error.isna().sum())
            if stretch.is_retry:
                folder.amend(stretch.start, stretch.rows - stretch.start, part)
            else:
                folder.add(stretch.start, part)
            pace.learn(len(part), part.nbytes, succeeded)
            failed += len(part) - succeeded
        folder.unify()
    return failed


def _stretches(folder: Folder, count: int, pace: _Pace) -> Iterator[_Stretch]:
    """What is left to run: the failed rows of each part, and the rows between the parts."""
    position = 0
    for start, length in [*folder.parts(), (count, 0)]:
        while position < start:
            rows = np.arange(position, min(position + pace.part_rows, start))
            yield _Stretch(position, rows, is_retry=False)
            position += len(rows)
        failed = start + folder.failed_rows(start) if length else np.empty(0, int)
        while len(failed):
            rows, failed = failed[: pace.part_rows], failed[pace.part_rows :]
            yield _Stretch(start, rows, is_retry=True)
        position = start + length


def _finishes(futures: FutureArray) -> bool:
    try:
        futures.exceptions(PATIENCE_SECONDS)
    except TimeoutError:
        return False
    return True
