"""The calls that have no outcome yet, and which of them are ready to run."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from mtc.model.batch import Batch, edges_of
from mtc.model.blobs import Blob
from mtc.model.indexing import NO_IDS, Array, Ints, distinct, groups, ranges, run_of, stretches
from mtc.scheduler.consumers import Consumers
from mtc.scheduler.lanes import Lanes
from mtc.scheduler.pages import Pages
from mtc.scheduler.ready import Ready
from mtc.scheduler.store import Store


@dataclass(slots=True)
class Entry:
    """A batch that still has unsettled calls."""

    batch: Batch
    lane: int  # Its own lane; a call may be in another for a while.
    profile: int
    unsettled: int
    nbytes: int
    shared: list[Blob]


class Settled(NamedTuple):
    counts: list[tuple[Batch, int]]
    producers: Ints  # Whose values the calls held.
    sources: Ints  # The edges from the calls to consumers that are still unsettled.
    targets: Ints


class Calls(Pages):
    COLUMNS: ClassVar = {
        "entry": np.int32,
        "lane": np.int32,
        "profile": np.int32,
        "waiting": np.int32,
        "claim": np.int32,
        "first_edge": np.int64,
        "edge_count": np.int32,
        "tries": np.uint8,
        "chained": np.bool_,
    }
    entry: Array  # 0 once settled.
    lane: Array  # 0 while in a bundle, and once settled.
    profile: Array
    waiting: Array  # Edges from unsettled producers.
    claim: Array  # The last cut that took it while growing.
    first_edge: Array
    edge_count: Array
    tries: Array  # Earlier rounds whose results were thrown away.
    chained: Array  # It has a consumer that could share its bundle.


class Edges(Pages):
    COLUMNS: ClassVar = {"producer": np.int64}
    producer: Array


class Graph:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.calls = Calls()
        self.lanes = Lanes()
        self.entries: dict[int, Entry] = {}
        self.ready = Ready(self.lanes)
        self.consumers = Consumers(lambda ids: self.calls.entry[ids] != 0)
        self.end = 0  # One past the last id.
        self.unsettled = 0
        self.nbytes = 0  # Of the unsettled batches' arguments.
        self._users: dict[str, int] = {}
        self._edges = Edges()
        self._edge_end = 0
        self._entry_numbers = itertools.count(1)

    def add(self, entries: Sequence[Entry], first_lanes: Sequence[int]) -> tuple[Ints, Ints]:
        """Add calls. Returns the edges, as producers and consumers, from calls that have failed."""
        calls = self.calls
        self.end = max(self.end, *(entry.batch.ids.item(-1) + 1 for entry in entries))
        calls.reserve(self.end)
        self.store.reserve(self.end)
        for entry, lane in zip(entries, first_lanes, strict=True):
            number, rows = next(self._entry_numbers), run_of(entry.batch.ids)
            self.entries[number] = entry
            self.unsettled += entry.unsettled
            self._count_bytes(entry, +1)
            calls.entry[rows], calls.lane[rows], calls.profile[rows] = number, lane, entry.profile
        producers, consumers = edges_of([entry.batch for entry in entries])
        doomed = self._link(producers, consumers) if len(producers) else (NO_IDS, NO_IDS)
        for entry, lane in zip(entries, first_lanes, strict=True):
            ids = entry.batch.ids
            linked = entry.batch.is_linked
            self.ready.put(lane, ids[calls.waiting[run_of(ids)] == 0] if linked else ids)
        return doomed

    def _count_bytes(self, entry: Entry, sign: int) -> None:
        """A large array that many batches share counts once."""
        self.nbytes += sign * entry.nbytes
        for blob in entry.shared:
            users = self._users.pop(blob.key, 0)
            self.nbytes += len(blob) * (bool(users + sign) - bool(users))
            if users + sign:
                self._users[blob.key] = users + sign

    def _link(self, producers: Ints, consumers: Ints) -> tuple[Ints, Ints]:
        calls, start = self.calls, self._edge_end
        self._edge_end += len(producers)
        self._edges.reserve(self._edge_end)
        self._edges.producer[start : self._edge_end] = producers
        bounds = stretches(consumers)
        owners = run_of(consumers[bounds[:-1]])
        calls.first_edge[owners] = start + bounds[:-1]
        calls.edge_count[owners] = bounds[1:] - bounds[:-1]
        self.store.hold(producers)

        where = self.store.where[producers]
        open_ = where == 0
        sources, targets = producers[open_], consumers[open_]
        np.add.at(calls.waiting, targets, np.int32(1))
        self.consumers.add(sources, targets)
        for lane, rows in groups(calls.lane[sources]):
            if lane:
                joinable = self.lanes.admitted(lane, calls.lane[targets[rows]])
                calls.chained[sources[rows][joinable]] = True
            else:  # Out in a bundle, from which it may come back.
                calls.chained[sources[rows]] = True
        return producers[where < 0], consumers[where < 0]

    def _edges_into(self, rising: Ints) -> tuple[Ints, Array]:
        if not self._edge_end:
            return NO_IDS, NO_IDS
        rows = run_of(rising)
        counts = self.calls.edge_count[rows]
        if not np.count_nonzero(counts):
            return NO_IDS, NO_IDS
        return ranges(self.calls.first_edge[rows], counts), counts

    def producers(self, rising: Ints) -> tuple[Ints, Ints]:
        """The producer of each edge into these calls, and its consumer's position among them."""
        edges, counts = self._edges_into(rising)
        if not len(edges):
            return NO_IDS, NO_IDS
        return self._edges.producer[edges], np.arange(len(counts)).repeat(counts)

    def by_entry(self, rising: Ints) -> Iterator[tuple[Entry, Ints]]:
        for number, rows in groups(self.calls.entry[run_of(rising)]):
            yield self.entries[number], rising[rows]

    def entry_of(self, call: int) -> Entry:
        return self.entries[self.calls.entry.item(call)]

    def give_back(self, rising: Ints, lane: int | None = None) -> None:
        """Return calls from a bundle to a lane, by default each to its own."""
        if lane is None:
            for entry, ids in self.by_entry(rising):
                self.give_back(ids, entry.lane)
        elif len(rising):
            self.calls.lane[rising] = lane
            self.ready.put(lane, rising[self.calls.waiting[rising] == 0])

    def detach(self, rising: Ints) -> tuple[list[tuple[Batch, int]], Ints]:
        """Take calls out of their batches. Returns the count by batch, and the holds to release."""
        counts = []
        for number, rows in groups(self.calls.entry[run_of(rising)]):
            entry, count = self.entries[number], len(rising[rows])
            counts.append((entry.batch, count))
            entry.unsettled -= count
            if not entry.unsettled:
                self._count_bytes(self.entries.pop(number), -1)
        self.unsettled -= len(rising)
        edges, _ = self._edges_into(rising)
        if not len(edges):
            return counts, NO_IDS
        producers = self._edges.producer[edges]
        self._edges.retire(edges)
        return counts, producers

    def settle(self, rising: Ints) -> Settled:
        """Remove calls whose outcomes are stored, and make ready those that waited for them."""
        calls = self.calls
        counts, producers = self.detach(rising)
        rows = run_of(rising)
        calls.entry[rows] = calls.lane[rows] = 0
        sources, targets = self.consumers.of(rising)
        if len(targets):
            alive = calls.entry[targets] != 0
            sources, targets = sources[alive], targets[alive]
            np.subtract.at(calls.waiting, targets, np.int32(1))
            woken = distinct(targets[calls.waiting[targets] == 0])
            for lane, some in groups(calls.lane[woken]):
                if lane:
                    self.ready.put(lane, woken[some])
        calls.retire(rows)
        if not self.unsettled:
            self.consumers.clear()
        return Settled(counts, producers, sources, targets)
