"""Collects calls until the engine seals them into batches."""

from __future__ import annotations

import collections
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from mtc.model.batch import Batch, Column
from mtc.model.indexing import NO_IDS, Ints, Mask, Rows, distinct, union
from mtc.model.merging import merge_maps
from mtc.model.task import Task
from mtc.model.values import OUTPUT_BITS, Failure, Values

REF_STEP = 1 << OUTPUT_BITS
FEWEST_ROWS_PER_SEAL, MOST_ROWS_PER_SEAL = 2048, 16384
MOST_FORMS = 4096  # Remembered for each task.
_ROWS_PER_BATCH = 128  # A seal waits for this many more, since each batch has its fixed costs.
_ROWS_PER_MAP = 64  # What a map counts as, so that maps that feed each other are sealed together.


class Store(Protocol):
    nbytes: int

    def find(self, call: int) -> tuple[Values | Failure, int] | None: ...
    def settled(self, ids: Ints) -> Mask: ...
    def failures(self, ids: Rows) -> dict[int, Failure]: ...
    def resolve(self, ids: Rows, outputs: int | Ints) -> list[tuple[Rows, Values]]: ...


class Sink(Protocol):
    """The engine, as calls and futures see it."""

    error: BaseException | None  # Of the engine itself.

    @property
    def store(self) -> Store: ...

    def wake(self) -> None:
        """There are open calls."""

    def catch_up(self) -> None:
        """Pause until the engine has taken the open calls and has room for more."""

    def wait(self, ids: Rows, timeout: float | None) -> bool:
        """Pause until all these calls are settled. False after the timeout."""

    def watch(self, ids: Ints, callback: Callable[[int], None], in_engine: bool = False) -> None:
        """Call back with each id once it is settled; with `in_engine`, from the engine's thread."""

    def unwatch(self, ids: Ints, callback: Callable[[int], None]) -> None: ...

    def is_own_thread(self) -> bool:
        """Whether the caller is one of its flows or callbacks."""

    def about_to_block(self) -> None:
        """This thread will wait for watched calls: don't let flows or callbacks queue behind it."""

    def pick_now(self, batch: Batch) -> None:
        """Settle calls that take parts of values, after the engine has closed."""

    def cancel(self, ids: Ints) -> None: ...


@dataclass(eq=False, frozen=True)
class Form:
    """A task and a way of passing its arguments. Calls of one form share a batch."""

    task: Task
    keywords: tuple[str, ...]
    builders: Sequence[Callable[[list[Any]], Column]]  # One for each column.


class OpenRows(NamedTuple):
    form: Form
    stage: str
    opened: float
    cells: list[Any]  # Row after row: the arguments, then the call's reference.
    by_form: dict[Form, list[Any]]  # Where its scope looks it up.

    def seal(self) -> Batch:
        form, cells, width = self.form, self.cells, len(self.form.builders) + 1
        first, last = cells[width - 1] >> OUTPUT_BITS, cells[-1] >> OUTPUT_BITS
        unbroken = (last + 1 - first) * width == len(cells)
        ids = np.arange(first, last + 1) if unbroken else _ids_of(cells[width - 1 :: width])
        columns = tuple([build(cells[at::width]) for at, build in enumerate(form.builders)])
        return Batch(form.task, ids, columns, form.keywords, self.stage, self.opened)


class Drops(NamedTuple):
    ids: Ints
    unread: list[tuple[str, Ints]]  # Dropped `inout` calls whose results nobody read, by task.


class Intake:
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.find = sink.store.find
        self.lock = threading.RLock()  # Finalisers and signal handlers may make calls.
        self.next_ref = self.sealed_ref = 0
        self.stream_start = 0  # The first call since the script last waited for a result.
        self.pause_at = FEWEST_ROWS_PER_SEAL * REF_STEP  # Who gets this far waits for a seal.
        self.closed = False
        self.opened: float | None = None  # When the oldest open call was made.
        self.submit_seconds = 0.0
        self.claims: dict[str, Any] = {}  # The calls that write files, by path.
        self.claimed_in: dict[str, set[str]] = {}  # Those paths, by folder.
        self.at_end: list[Callable[[], None]] = []  # Run once the workers are gone.
        self.witness: list[Batch] | None = None  # While set, it gets every batch; none is freed.
        # Finalisers only append to these, since they may run at any moment in any thread.
        self.dropped: list[int] = []
        self.dropped_maps: list[Ints] = []
        self.dropped_unread: dict[str, list[int]] = collections.defaultdict(list)
        self.unread_maps: list[tuple[str, Ints]] = []
        self.open_picks: dict[Form, list[Any]] = {}  # The open rows of calls that pick items.
        self._rows: list[OpenRows] = []
        self._maps: list[Batch] = []

    @property
    def rows_per_seal(self) -> int:
        """Devices can start on a few rows, and a long stream of calls pays for fewer seals."""
        so_far = (self.next_ref - self.stream_start) // REF_STEP
        return min(max(so_far // 4, FEWEST_ROWS_PER_SEAL), MOST_ROWS_PER_SEAL)

    def _begin(self) -> float:
        if self.closed:
            raise self.sink.error or RuntimeError(
                "The engine was closed while this call was being made."
            )
        now = time.time()
        if self.opened is None:
            self.opened = now
            self.sink.wake()
        return now

    def open_rows(self, form: Form, stage: str, by_form: dict[Form, list[Any]]) -> list[Any]:
        """Start a batch. The caller holds the lock."""
        rows = OpenRows(form, stage, self._begin(), [], by_form)
        self._rows.append(rows)
        by_form[form] = rows.cells
        if self.pause_at:
            self.pause_at += _ROWS_PER_BATCH * REF_STEP
        return rows.cells

    def add_columns(
        self, task: Task, count: int, columns: Sequence[Column], keywords: Sequence[str], stage: str
    ) -> Ints:
        """Add `count` calls at once, and return their ids."""
        if not count:
            return NO_IDS
        with self.lock:
            first = self.next_ref >> OUTPUT_BITS
            ids = np.arange(first, first + count)
            late = self.closed and task.family == "item"
            submitted = 0.0 if late else self._begin()
            batch = Batch(task, ids, tuple(columns), tuple(keywords), stage, submitted)
            self.next_ref += count * REF_STEP
            if late:
                self.sink.pick_now(batch)
                return ids
            self._maps += (batch,)
            if self.pause_at:
                self.pause_at += max(count - _ROWS_PER_MAP, 0) * REF_STEP
        return ids

    def take_drops(self) -> Drops:
        """Call this before `seal`: a future is dropped only after the calls that it went into."""
        if self.witness is not None:
            return Drops(NO_IDS, [])
        unread = _drain(self.unread_maps)
        for name, refs in self.dropped_unread.copy().items():
            if refs:
                unread.append((name, distinct(_ids_of(_drain(refs)))))
        dropped = _drain(self.dropped_maps) + [ids for _, ids in unread]
        if self.dropped:
            dropped.append(distinct(_ids_of(_drain(self.dropped))))
        return Drops(union(dropped), unread)

    def seal(self) -> list[Batch]:
        with self.lock:
            rows, self._rows = self._rows, []
            maps, self._maps = self._maps, []
            for each in rows:
                each.by_form.clear()
            self.opened, self.sealed_ref = None, self.next_ref
            self.pause_at = self.next_ref + self.rows_per_seal * REF_STEP
        batches = [each.seal() for each in rows if each.cells]
        if (witness := self.witness) is not None:
            witness += batches + maps
        return batches + merge_maps(maps)


def _ids_of(refs: list[int]) -> Ints:
    return np.fromiter(refs, np.int64, len(refs)) >> OUTPUT_BITS


def _drain(items: list[Any]) -> list[Any]:
    taken = items[:]
    del items[: len(taken)]
    return taken
