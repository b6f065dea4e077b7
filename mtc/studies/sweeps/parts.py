"""Runs a sweep a stretch of rows at a time, so that its results need not fit in memory."""

from __future__ import annotations

import collections
import contextlib
import time
from dataclasses import replace
from pathlib import Path

from mtc.language.base import TaskBase
from mtc.language.commands import CommandTask
from mtc.language.functions import FunctionTask
from mtc.studies.sweeps.folder import Folder, opened
from mtc.studies.sweeps.identity import InputFiles, identify
from mtc.studies.sweeps.matching import Matched
from mtc.studies.sweeps.reading import with_index_as_columns
from mtc.studies.sweeps.results import ERROR, beside, collect, output_labels
from mtc.studies.sweeps.stretches import Submitted, left_to_run
from mtc.studies.sweeps.writing import to_arrow

FIRST_ROWS = 4  # Until something finishes, a row may be of any size.
PART_BYTES = 32 << 20
PART_SECONDS = 10.0  # About what an interruption costs.
OVERDUE_SECONDS = 1.5 * PART_SECONDS  # Then rows are saved without waiting for their stretch.
PENDING_BYTES = 8 * PART_BYTES
PENDING_PARTS = 3  # Enough for quick tasks: one is written while the others run.
PATIENCE_SECONDS = 0.5
ROW_OVERHEAD_BYTES = 128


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
    if isinstance(task, CommandTask):  # Rows that run apart, even in two runs, may clash too.
        matched.check_outputs(task)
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
        files = []
        if isinstance(task, CommandTask):
            self._task, files = task.noting(self._inputs.runs), output_labels(task.output_names)
        self._left = collections.deque(left_to_run(folder, len(matched), files))
        self._pending: list[Submitted] = []
        self._last_saved = time.monotonic()

    def finish(self) -> int:
        self._inputs.check()
        failed = 0
        while self._pending or self._submit():
            self._hold_back_if_large()
            if len(self._pending) < PENDING_PARTS and self._submit():
                continue
            if (finished := self._take_finished()) is not None:
                first, *others = finished.by_size(PART_BYTES)
                self._pending[:0] = others
                failed += self._write(first)
            elif time.monotonic() - self._last_saved > OVERDUE_SECONDS:
                self._set_finished_rows_apart()
            else:
                self._submit()  # Parts are slow to come, so devices may be idle: give them more.
        return failed

    def close(self) -> None:
        for pending in self._pending:
            pending.futures.cancel()

    def _hold_back_if_large(self) -> None:
        """Rows may prove far larger than those that their stretch was sized by."""
        if isinstance(self._task, FunctionTask) and self._task.is_flow:
            return  # One that is cancelled may have begun its work, and would repeat it.
        may_be = self._pending[0].futures._intake.sink.store.nbytes > PENDING_BYTES
        if may_be and sum(each.sizes().sum() for each in self._pending) > PENDING_BYTES:
            for pending in self._pending:
                if not pending.futures.done():
                    pending.futures.cancel()
            self._set_finished_rows_apart()

    def _set_finished_rows_apart(self) -> None:
        self._last_saved = time.monotonic()
        pieces = [piece for pending in self._pending for piece in pending.by_state()]
        self._pending = [piece for piece, cancelled in pieces if not cancelled]
        self._left.extendleft(piece.stretch for piece, cancelled in reversed(pieces) if cancelled)

    def _take_finished(self) -> Submitted | None:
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
        if not self._left or (pending_rows and not self._pace.has_room(pending_rows)):
            return False
        whole, count = self._left.popleft(), self._pace.part_rows
        if len(whole.rows) > count:
            self._left.appendleft(whole.cut(slice(count, None)))
        stretch = whole.cut(slice(count))
        files = self._inputs.survey(rows := stretch.numbers)
        self._pending.append(Submitted(stretch, files, self._matched.submit(self._task, rows)))
        return True

    def _write(self, finished: Submitted) -> int:
        rows, start = finished.stretch.numbers, finished.stretch.amends
        outcome = collect(finished.futures, self._task.output_names)
        succeeded = rows[outcome[ERROR].isna().to_numpy()]
        self._inputs.note(succeeded, finished.files)
        used = self._matched.headings.values()
        part = to_arrow(beside(self._matched.frame.iloc[rows], outcome, used))
        if start is None:
            self._folder.add(rows.item(0), part)
        else:
            self._folder.amend(start, rows - start, part)
        self._last_saved = time.monotonic()
        self._pace.learn(len(rows), max(part.nbytes, int(finished.sizes().sum())), len(succeeded))
        return len(rows) - len(succeeded)
