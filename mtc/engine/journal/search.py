"""Answers one order: which of its calls an earlier run has done already.

A call's key needs its producers' values, which would make a chain a lookup for each link. So after
finding the calls that are ready, the search guesses that those behind them are stored in the same
order as before, and then checks the keys of all its guesses at once.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mtc.engine.journal.archive import Archive, values_in
from mtc.engine.journal.files import Files, may_name_file
from mtc.engine.journal.fingerprints import is_plain_array, renamings
from mtc.engine.journal.keys import Digests, Keys
from mtc.engine.journal.records import Record, with_classes
from mtc.engine.journal.shelf import Shelf
from mtc.model.batch import Batch, edges_of
from mtc.model.indexing import Ints, Mask, distinct, join, locate, spread
from mtc.model.messages import Order
from mtc.model.packing import Packed
from mtc.model.results import Results, keep_rows
from mtc.model.task import Verify
from mtc.model.values import Objects
from mtc.node.legs import Known

_SECONDS = 0.1  # After this long, or this many bytes, the rest wait for another order.
_BYTES = 1 << 27
_MOST_SLOW = 2048  # Calls in one answer, where each has a pickle to open or a file to look at.
_STRIDE = 61
_OPEN, _RESTORED, _MISSED, _POSTPONED = range(4)


class _Picks(NamedTuple):
    """Stored rows that may be the results of some calls of one batch."""

    batch: Batch
    shelf: Shelf
    calls: Ints  # As positions in the order.
    rows: Ints


class Search:
    def __init__(
        self, order: Order, archive: Archive, keys: Keys, files: Files, verify: Verify
    ) -> None:
        """`verify` is the engine's default for kernels."""
        self._archive, self._keys, self._files, self._verify = archive, keys, files, verify
        self.ids = distinct(join([batch.ids for batch in order.batches]))
        self._parts = [
            (batch, archive.shelf(keys.code(batch.task).digest), locate(self.ids, batch.ids))
            for batch in order.batches
        ]
        producers, consumers = edges_of(order.batches)
        sources = locate(self.ids, producers)
        self._sources = sources[sources >= 0]
        self._targets = locate(self.ids, consumers[sources >= 0])
        self._known = Known(order.imports, self.ids)
        self._states = np.zeros(len(self.ids), np.int8)
        if len(self.ids) > _MOST_SLOW and _is_slow(order):
            self._states[_MOST_SLOW:] = _POSTPONED
        self._shifts = np.zeros(len(self.ids), np.int64)  # A stored position less the call's id.
        self._file_states: dict[str, str] = {}
        self._classes: dict[str, str] = {}
        self._restored: Results = []
        self._room = _BYTES
        self._file_seconds = _SECONDS
        self._deadline = time.monotonic() + _SECONDS
        self.misses: list[tuple[Ints, Digests]] = []

    @property
    def late(self) -> bool:
        return self._room <= 0 or time.monotonic() > self._deadline

    @property
    def restored(self) -> Results:
        if not (renamed := renamings(self._classes, self._keys.classes)):
            return self._restored
        return [(ids, with_classes(values, renamed)) for ids, values in self._restored]

    def unanswered(self) -> Iterator[Batch]:
        for batch, _, _ in self._select(self._states == _OPEN):
            yield batch

    def run(self) -> None:
        while np.count_nonzero(ready := self._ready()):
            self._find(ready)
            if len(self._sources) and self._room > 0:
                self._guess()
            if self.late:
                return

    def _ready(self) -> Mask:
        ready = self._states == _OPEN
        ready[self._targets[self._states[self._sources] != _RESTORED]] = False
        return ready

    def _select(self, chosen: Mask) -> Iterator[tuple[Batch, Shelf, Ints]]:
        for batch, shelf, calls in self._parts:
            if len(calls := calls[chosen[calls]]):
                yield batch.only(self.ids[calls]), shelf, calls

    def _trusted(self, batch: Batch, shelf: Shelf, rows: Ints) -> Ints:
        return shelf.only_verified(rows) if batch.task.verify(self._verify) is True else rows

    def _find(self, ready: Mask) -> None:
        for batch, shelf, calls in self._select(ready):
            keys = self._keys.of(batch, self._known)
            rows = self._trusted(batch, shelf, shelf.choose(keys.words, batch.ids))
            if len(absent := np.flatnonzero(rows < 0)):
                self._states[calls[absent]] = _MISSED
                self.misses.append((batch.ids[absent], keys[absent]))
            picks = _Picks(batch, shelf, calls[rows >= 0], rows[rows >= 0])
            values, intact = self._load(picks)
            self._accept([picks], values, intact)

    def _guess(self) -> None:
        anchors = np.maximum.accumulate(np.arange(len(self.ids)) * (self._states == _RESTORED))
        good = self._states == _RESTORED
        guesses, values = [], []
        possible = self._closed(self._states <= _RESTORED)
        for batch, shelf, calls in self._select(possible & ~good):
            rows = self._trusted(batch, shelf, shelf.at(batch.ids + self._shifts[anchors[calls]]))
            guesses.append(_Picks(batch, shelf, calls[rows >= 0], rows[rows >= 0]))
        guesses = list(_without_repeats(guesses))
        for picks in guesses:
            loaded, intact = self._load(picks, guessed=True)
            values += loaded
            good |= intact
        self._known.add(values)
        good = self._closed(good)
        for batch, shelf, calls, rows in guesses:
            if len(some := np.flatnonzero(good[calls])):
                keys = self._keys.of(batch.only(self.ids[calls[some]]), self._known)
                good[calls[some]] = shelf.has_keys(rows[some], keys.words)
        self._accept(guesses, values, self._closed(good) & (self._states == _OPEN))

    def _closed(self, good: Mask) -> Mask:
        """Without whatever depends on a call that isn't good."""
        return ~spread(~good, self._sources, self._targets)

    def _load(self, picks: _Picks, guessed: bool = False) -> tuple[Results, Mask]:
        """The values that there is room and time for, and which calls' files are as they were."""
        _, shelf, calls, rows = picks
        sizes = np.cumsum(shelf.row_bytes[shelf.records_of(rows)])
        count = int(sizes.searchsorted(self._room)) + 1 if self._room > 0 else 0
        values: Results = []
        intact = np.zeros(len(self.ids), bool)
        for some, record, own in self._archive.fetch(shelf, rows[:count]):
            self._classes |= record.classes
            holds, stale = self._check_files(record, own)
            if not guessed:  # Another stored call may have the key as well.
                shelf.used[rows[some[stale]]] = True
            found = calls[some[holds]]
            intact[found] = True
            values += [(self.ids[found[at]], piece) for at, piece in values_in(record, own[holds])]
        self._room -= sizes[:count].max(initial=0)
        return values, intact

    def _check_files(self, record: Record, rows: Ints) -> tuple[Mask, Mask]:
        """The rows whose files are unchanged, and the others that there was time to check."""
        holds, checked = np.full((2, len(rows)), record.files is None)
        if record.files is not None:
            deadline = time.monotonic() + self._file_seconds
            for at, row in enumerate(rows.tolist()):
                if self._file_states and time.monotonic() > deadline:
                    break
                holds[at] = self._files.hold(record.files[row], self._file_states)
                checked[at] = True
            self._file_seconds = deadline - time.monotonic()
        return holds, checked & ~holds

    def _accept(self, chosen: list[_Picks], values: Results, good: Mask) -> None:
        for _, shelf, calls, rows in chosen:
            calls, rows = calls[good[calls]], rows[good[calls]]
            shelf.used[rows] = True
            self._states[calls] = _RESTORED
            self._shifts[calls] = shelf.positions[rows] - self.ids[calls]
        if sum(len(ids) for ids, _ in values) > np.count_nonzero(good):
            values = keep_rows(values, self.ids[good])
        self._restored += values
        if len(self._sources):
            self._known.add(values)


def _without_repeats(guesses: list[_Picks]) -> Iterator[_Picks]:
    """Of calls that guess at one stored row, only the first keeps its guess."""
    positions = join([picks.shelf.positions[picks.rows] for picks in guesses])
    first = np.zeros(len(positions), bool)
    first[np.unique(positions, return_index=True)[1]] = True
    for picks in guesses:
        own, first = np.split(first, [len(picks.rows)])
        yield picks._replace(calls=picks.calls[own], rows=picks.rows[own])


def _is_slow(order: Order) -> bool:
    lists = [column.values for batch in order.batches for column in batch.columns]
    lists += [values.items for _, values in order.imports if isinstance(values, Objects)]
    sample = [item for items in lists if isinstance(items, list) for item in items][::_STRIDE]
    return _STRIDE * sum(map(_is_slow_item, sample)) > _MOST_SLOW


def _is_slow_item(item: object) -> bool:
    if type(item) is Packed:
        return not is_plain_array(item)
    return type(item) is str and may_name_file(item)
