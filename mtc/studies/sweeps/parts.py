"""Runs a sweep a stretch of rows at a time, so that its results need not fit in memory."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mtc.engine.journal.files import Survey
from mtc.language.base import TaskBase
from mtc.language.commands import CommandTask
from mtc.language.future_array import FutureArray
from mtc.studies.sweeps.folder import Folder, opened
from mtc.studies.sweeps.identity import InputFiles, identify
from mtc.studies.sweeps.matching import Matched
from mtc.studies.sweeps.reading import with_index_as_columns
from mtc.studies.sweeps.results import ERROR, beside, collect, output_labels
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


class _Pending(NamedTuple):
    stretch: _Stretch
    files: Survey
    futures: FutureArray


def run_to_folder(task: TaskBase, matched: Matched, path: Path) -> int:
    """Runs the rows that have not yet succeeded there. Returns how many rows failed."""
    table = with_index_as_columns(matched.frame)
    with opened(path, identify(task, table), len(table)) as folder:
        with contextlib.closing(_Run(task, replace(matched, frame=table), folder)) as run:
            failed = run.finish()
        folder.unify()
    return failed


class _Run:
    def __init__(self, task: TaskBase, matched: Matched, folder: Folder) -> None:
        self._task, self._matched, self._folder = task, matched, folder
        self._inputs = InputFiles(folder.path, task, matched)
        self._pace = _Pace()
        files = output_labels(task.output_names) if isinstance(task, CommandTask) else []
        self._stretches = _stretches(folder, len(matched), self._pace, files)
        self._pending: list[_Pending] = []

    def finish(self) -> int:
        self._inputs.check()
        failed = 0
        while self._pending or self._submit():
            if len(self._pending) < PENDING_PARTS and self._submit():
                continue
            if (finished := self._take_finished()) is None:
                self._submit()  # Parts are slow to come, so devices may be idle: give them more.
            else:
                failed += self._write(finished)
        return failed

    def close(self) -> None:
        for pending in self._pending:
            pending.futures.cancel()

    def _take_finished(self) -> _Pending | None:
        """Any part will do, so that one slow row keeps no other part off the disk."""
        if not any(pending.futures.done() for pending in self._pending):
            with contextlib.suppress(TimeoutError):
                self._pending[0].futures.exceptions(PATIENCE_SECONDS)
        for position, pending in enumerate(self._pending):
            if pending.futures.done():
                return self._pending.pop(position)
        return None

    def _submit(self) -> bool:
        pending_rows = sum(len(each.futures) for each in self._pending)
        if pending_rows and not self._pace.has_room(pending_rows):
            return False
        if (stretch := next(self._stretches, None)) is None:
            return False
        files = self._inputs.survey(stretch.rows)
        futures = self._matched.submit(self._task, stretch.rows)
        self._pending.append(_Pending(stretch, files, futures))
        return True

    def _write(self, pending: _Pending) -> int:
        start, rows, is_retry = pending.stretch
        outcome = collect(pending.futures, self._task.output_names)
        succeeded = rows[outcome[ERROR].isna().to_numpy()]
        self._inputs.note(succeeded, pending.files)
        used = self._matched.headings.values()
        part = to_arrow(beside(self._matched.frame.iloc[rows], outcome, used))
        if is_retry:
            self._folder.amend(start, rows - start, part)
        else:
            self._folder.add(start, part)
        self._pace.learn(len(rows), part.nbytes, len(succeeded))
        return len(rows) - len(succeeded)


def _stretches(
    folder: Folder, count: int, pace: _Pace, file_columns: list[str]
) -> Iterator[_Stretch]:
    """What is left to run: the failed rows of each part, and the rows between the parts."""
    position = 0
    for start, length in [*folder.parts(), (count, 0)]:
        while position < start:
            rows = np.arange(position, min(position + pace.part_rows, start))
            yield _Stretch(position, rows, is_retry=False)
            position += len(rows)
        failed = start + folder.failed_rows(start, file_columns) if length else np.empty(0, int)
        while len(failed):
            rows, failed = failed[: pace.part_rows], failed[pace.part_rows :]
            yield _Stretch(start, rows, is_retry=True)
        position = start + length
