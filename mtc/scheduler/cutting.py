"""Cuts a bundle out of the graph: some ready calls, and what can follow from them alone."""

from __future__ import annotations

import numpy as np

from mtc.model.indexing import (
    NO_IDS,
    Array,
    Ints,
    distinct,
    is_uniform,
    locate,
    nonzero,
    run_of,
    spread,
    union,
)
from mtc.scheduler.graph import Graph

_NARROW = 512  # Below this width, stepping level by level costs more than scanning ahead.
_MOST_STEPS = 48
_SLACK = 1e-6  # Of a bundle, for rounding.
_WORTH_SPREADING = 0.1  # Of a bundle.


def _within_reach(calls: int) -> int:
    """The most edges worth examining, or every bundle would look at all those of a large fan-in."""
    return 4 * calls + 256


class Cut:
    """Takes calls out of their lanes. `shares` is the part of a bundle that each profile fills."""

    def __init__(self, graph: Graph, lane: int, number: int, shares: Array) -> None:
        self._graph = graph
        self._calls = graph.calls
        self._lane = lane
        self._claim = number % 2**31
        self._shares = shares
        self._capacity = 1.0
        self.weight = 0.0  # In bundles, counting calls that were found but didn't fit.
        self._parts: list[Ints] = []
        self.count = self.seeds = 0

    def ids(self) -> Ints:
        return union(self._parts)

    def make_room(self, depth: int) -> None:
        """Allow this many calls for each seed, if they cost what the seeds do."""
        self._capacity = max(self._capacity, depth * self.weight)

    def seed(self, most: int) -> None:
        queue = self._graph.ready.queues[self._lane]
        while self.count < most and queue.count:
            share = self._shares.item(self._calls.profile.item(queue.first))
            fitting = (self._capacity - self.weight + _SLACK) / share if share else most
            if self.count and fitting < 1:
                return
            ids = queue.take(int(min(max(fitting, 1), most - self.count)))
            waits_here = self._calls.lane[run_of(ids)] == self._lane
            if np.count_nonzero(waits_here) < len(ids):
                ids = ids[waits_here]
            taken = self._take(ids, most)
            self.seeds = self.count
            if len(taken) < len(ids):
                self.weight = self._weigh(self.ids())
                queue.put(ids[len(taken) :])
                return

    def grow(self, most: int, others_idle: bool) -> None:
        """Add consumers, until there are `most` calls or the bundle is full."""
        frontier = self.ids()
        if self.count >= most or not np.count_nonzero(self._calls.chained[run_of(frontier)]):
            return
        self._calls.claim[frontier] = self._claim
        window = 1024
        for _ in range(_MOST_STEPS):
            found = self._next_level(frontier)
            if not len(found):
                return
            # The many consumers of a few producers are better shared among devices.
            fans_out = others_idle and len(found) > 2 * self.seeds
            if fans_out and self._weigh(found) > _WORTH_SPREADING:
                return
            if len(found) < _NARROW:
                span = min(window, 64 * (most - self.count))
                ahead = self._closed(self._waiting(found.item(0), span))
                window = window * 8 if 64 * len(ahead) >= span else 1024
                found = distinct(np.concatenate([found, ahead]))
            frontier = self._take(found, most)
            self._calls.claim[frontier] = self._claim
            if len(frontier) < len(found) or self.count >= most:
                return

    def _weigh(self, rising: Ints) -> float:
        profiles = self._calls.profile[run_of(rising)]
        if len(profiles) and is_uniform(profiles):
            return self._shares.item(profiles.item(0)) * len(profiles)
        return float(self._shares[profiles].sum())

    def _take(self, rising: Ints, most: int) -> Ints:
        """Take the first calls that fit. A prefix is closed, as producers have the lower ids."""
        ids = rising[: most - self.count]
        total, room = self._weigh(ids), self._capacity - self.weight + _SLACK
        if total > room:
            weights = self._shares[self._calls.profile[run_of(ids)]]
            fitting = int(weights.cumsum().searchsorted(room))
            ids = ids[: fitting if self.count else max(fitting, 1)]
        self.weight += total
        if len(ids):
            self._calls.lane[run_of(ids)] = 0
            self._parts.append(ids)
            self.count += len(ids)
        return ids

    def _admitted(self, lanes: Array) -> Array:
        return self._graph.lanes.admitted(self._lane, lanes)

    def _next_level(self, frontier: Ints) -> Ints:
        _, consumers = self._graph.consumers.of(frontier)
        consumers = distinct(consumers[self._admitted(self._calls.lane[consumers])])
        return self._closed(consumers[self._calls.waiting[consumers] <= _within_reach(self.count)])

    def _waiting(self, start: int, span: int) -> Ints:
        window = slice(start, min(start + span, self._graph.end))
        waiting = self._calls.waiting[window]
        admitted = self._admitted(self._calls.lane[window])
        return start + nonzero(
            admitted & (waiting > 0) & (waiting <= _within_reach(self.count + span))
        )

    def _closed(self, candidates: Ints) -> Ints:
        """Those whose producers are all settled, in the bundle, or such candidates themselves."""
        if not len(candidates):
            return NO_IDS
        producers, targets = self._graph.producers(candidates)
        calls = self._calls
        unmet = (calls.entry[producers] != 0) & (calls.claim[producers] != self._claim)
        sources, targets = locate(candidates, producers[unmet]), targets[unmet]
        outside = sources < 0
        if not np.count_nonzero(outside):
            return candidates
        blocked = np.zeros(len(candidates), bool)
        blocked[targets[outside]] = True
        return candidates[~spread(blocked, sources[~outside], targets[~outside])]
