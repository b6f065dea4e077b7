"""Finds the one call to blame for a crash, a hang or damaged memory, and saves the others.

A suspect is tried again in ever smaller bundles, alone on its device. It fails only once it has
done the same thing by itself, on inputs that had committed.
"""

from __future__ import annotations

import collections

import numpy as np

from mtc.model.errors import DeviceFault, TaskTimeout
from mtc.model.indexing import NO_IDS, Ints, ints, join, locate
from mtc.model.messages import Crashed
from mtc.model.values import Failure
from mtc.scheduler.bundle import Bundle
from mtc.scheduler.graph import Graph
from mtc.scheduler.outcomes import Outcomes

RESTART_BUDGET = 10  # Calls of one task that may crash in a row before the rest are given up.
# A kill may come from outside, so one proves nothing, least of all between calls.
_KILL_IN_CALL, _KILL_OUTSIDE, _KILLS_TO_BLAME = 8, 1, 24
_SPLIT = 64


class Recovery:
    def __init__(self, graph: Graph, outcomes: Outcomes) -> None:
        self._graph = graph
        self._outcomes = outcomes
        self._kills: collections.Counter[int] = collections.Counter()
        self._streaks: collections.Counter[int] = collections.Counter()

    def succeeded(self, rising: Ints) -> None:
        """Call this before the calls are settled."""
        if self._streaks:
            for entry, _ in self._graph.by_entry(rising):
                self._streaks.pop(entry.profile, None)
        if self._kills:
            for call in self._kills.keys() & set(rising.tolist()):
                del self._kills[call]

    def isolate(self, bundle: Bundle, suspects: Ints) -> None:
        """Try each suspect alone; or if there are none, the whole bundle in smaller parts."""
        most = 1 if len(suspects) else -(-len(bundle.ids) // _SPLIT)
        suspects = suspects if len(suspects) else bundle.ids
        self._graph.give_back(bundle.ids[locate(suspects, bundle.ids) < 0])
        for entry, ids in self._graph.by_entry(suspects):
            # A power of two keeps the lanes few.
            lane = self._graph.lanes[entry.lane]._replace(isolate=1 << (most.bit_length() - 1))
            self._graph.give_back(ids, self._graph.lanes.number(lane))

    def crashed(self, bundle: Bundle, crash: Crashed) -> None:
        ids = bundle.ids
        if len(ids) > 1:
            self.isolate(bundle, NO_IDS if crash.call is None else ints([crash.call]))
            return
        call = ids.item()
        entry = self._graph.entry_of(call)
        described = entry.batch.describe(call)
        if crash.timed_out:
            message = f"{described} ran for more than its timeout of {bundle.lane.timeout} s"
            self._outcomes.raised({call: Failure(TaskTimeout(message))})
            return
        self._kills[call] += crash.killed * (_KILL_IN_CALL if crash.in_call else _KILL_OUTSIDE)
        if not bundle.lane.isolate or (crash.killed and self._kills[call] < _KILLS_TO_BLAME):
            self.isolate(bundle, ids)
            return
        del self._kills[call]
        message = f"{described} crashed its worker: {crash.device} {crash.cause}"
        self._outcomes.raised({call: Failure(DeviceFault(message))})
        if not self._graph.calls.entry[call]:
            self._streaks[entry.profile] += 1
            if self._streaks[entry.profile] >= RESTART_BUDGET:
                self._give_up(entry.profile, entry.batch.task.name, message)

    def _give_up(self, profile: int, name: str, last_crash: str) -> None:
        graph = self._graph
        entries = [entry for entry in graph.entries.values() if entry.profile == profile]
        budget = f"{RESTART_BUDGET} calls of {name} in a row crashed. The last: {last_crash}"
        untried = Failure(DeviceFault(f"this call was never tried, because {budget}"))
        suspect = Failure(DeviceFault(f"this call was in a crash and not tried again: {budget}"))
        ids = np.sort(join([entry.batch.ids for entry in entries]))
        lanes = graph.calls.lane[ids]
        self._outcomes.fail(
            {
                call: suspect if graph.lanes[lane].isolate else untried
                for call, lane in zip(ids.tolist(), lanes.tolist(), strict=True)
                if lane
            }
        )
