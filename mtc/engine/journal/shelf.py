"""The stored calls of one piece of code. Each is given out once, so equal calls stay distinct."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from mtc.engine.journal.database import Listed
from mtc.engine.journal.records import decode_index
from mtc.model.indexing import Array, Ints, Mask, ints, join, mix, offsets, ranges

_RUN_SHIFT = 40


class _Index:
    """Finds the first row that holds a value."""

    def __init__(self, values: Array, order: Ints | None = None) -> None:
        self.order = np.argsort(values, kind="stable") if order is None else order
        self.sorted = values[self.order]

    def places(self, wanted: Array) -> Ints:
        """Positions in `order`, or -1."""
        if not len(self.sorted):
            return np.full(len(wanted), -1)
        at = np.minimum(self.sorted.searchsorted(wanted), len(self.sorted) - 1)
        return np.where(self.sorted[at] == wanted, at, -1)

    def rows(self, wanted: Array) -> Ints:
        at = self.places(wanted)
        return np.where(at >= 0, self.order[at], -1) if len(self.order) else at


class Shelf:
    """Its rows are those of its records end to end, newest record first."""

    def __init__(self, records: list[Listed]) -> None:
        records = sorted(records, reverse=True)
        indexes = [decode_index(record.calls, record.keys) for record in records]
        counts = ints([len(calls) for calls, _ in indexes])
        self.numbers = [record.number for record in records]
        self.starts = offsets(counts)
        self.row_bytes = ints([record.nbytes for record in records]) // counts
        self.keys = join([keys for _, keys in indexes]) if records else np.zeros((0, 2), np.uint64)
        self._calls = join([calls for calls, _ in indexes])
        # Where a call stood in its run. Its neighbours then are likely to be its neighbours now.
        runs = np.repeat(ints([record.run for record in records]), counts)
        self.positions = runs << _RUN_SHIFT | self._calls
        self.used = np.zeros(len(self.keys), bool)
        self._unverified = np.array([not record.verified for record in records], bool)

    def __len__(self) -> int:
        return len(self.keys)

    def give_up(self, record: int) -> None:
        self.used[self.starts[record] : self.starts[record + 1]] = True

    def only_verified(self, rows: Ints) -> Ints:
        """With -1 in place of each row whose result was not verified."""
        found = np.flatnonzero(rows >= 0)
        rows[found[self._unverified[self.records_of(rows[found])]]] = -1
        return rows

    def records_of(self, rows: Ints) -> Ints:
        return self.starts.searchsorted(rows, "right") - 1

    @cached_property
    def _by_position(self) -> _Index:
        return _Index(self.positions)

    @cached_property
    def _by_key(self) -> _Index:
        """Equal keys go by newest run, then by call."""
        words = self.keys[:, 0]
        index = _Index(words, np.argsort(words))
        if not (index.sorted[1:] == index.sorted[:-1]).any():
            return index
        return _Index(words, np.lexsort((self._calls, -(self.positions >> _RUN_SHIFT), words)))

    @cached_property
    def _by_key_and_call(self) -> _Index:
        return _Index(self.keys[:, 0] ^ mix(self._calls))

    def at(self, positions: Ints) -> Ints:
        """The unused rows at these positions, or -1."""
        return self._unused(self._by_position.rows(positions))

    def _unused(self, rows: Ints) -> Ints:
        found = np.flatnonzero(rows >= 0)
        rows[found[self.used[rows[found]]]] = -1
        return rows

    def has_keys(self, rows: Ints, keys: Array) -> Mask:
        return (rows >= 0) & (self.keys[rows] == keys).all(axis=1)

    def choose(self, keys: Array, calls: Ints) -> Ints:
        """A different unused row with the key of each of these rising calls, or -1."""
        if not len(self):
            return np.full(len(calls), -1)
        index, words = self._by_key, keys[:, 0]
        order = np.argsort(words)  # Searching in order is several times faster.
        places = np.empty(len(calls), np.int64)
        places[order] = index.places(words[order])
        rows = np.where(places >= 0, index.order[places], -1)
        following = np.minimum(places + 1, len(self) - 1)
        crowded = (following > places) & (index.sorted[following] == words)
        repeated = np.flatnonzero(words[order[1:]] == words[order[:-1]])
        crowded[order[repeated]] = crowded[order[repeated + 1]] = True
        if len(some := np.flatnonzero(crowded & (places >= 0))):
            rows[some] = self._share_out(words[some], calls[some])
        return self._unused(np.where(self.has_keys(rows, keys), rows, -1))

    def _share_out(self, words: Array, calls: Ints) -> Ints:
        """Equal calls keep their order; or, if not as many are stored, their places."""
        index = self._by_key
        exact = self._unused(self._by_key_and_call.rows(words ^ mix(calls)))
        if (exact >= 0).all():
            return exact
        unique, group, wanted = np.unique(words, return_inverse=True, return_counts=True)
        firsts = index.sorted.searchsorted(unique)
        counts = index.sorted.searchsorted(unique, "right") - firsts
        stored = index.order[ranges(firsts, counts)]
        owners = np.repeat(np.arange(len(unique)), counts)
        free = ~self.used[stored]
        all_there = np.bincount(owners[free], minlength=len(unique)) == wanted
        complete = np.bincount(group[exact >= 0], minlength=len(unique)) == wanted
        exact[(all_there & ~complete)[group]] = -1
        free &= ~np.isin(stored, exact)
        rest = np.flatnonzero(exact < 0)
        exact[rest] = _deal(group[rest], stored[free], owners[free], len(unique))
        return exact


def _deal(groups: Ints, rows: Ints, owners: Ints, count: int) -> Ints:
    """The nth asker of each group gets its nth row, or -1. `owners` are the rows' sorted groups."""
    if not len(rows):
        return np.full(len(groups), -1)
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - groups[order].searchsorted(groups[order])
    bounds = offsets(np.bincount(owners, minlength=count))
    at = bounds[groups] + ranks
    return np.where(at < bounds[groups + 1], rows[np.minimum(at, len(rows) - 1)], -1)
