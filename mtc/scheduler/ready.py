"""The calls whose producers have all committed, by lane."""

from __future__ import annotations

import bisect
import heapq
import itertools
import math
from collections.abc import Iterator

from mtc.model.indexing import Ints, union
from mtc.model.messages import DRIVER, JOURNAL
from mtc.scheduler.lanes import Lanes

_MOST_IN_GROUP = 32  # Each group is sorted at each step, and every timeout has a lane of its own.


class ReadyQueue:
    """One lane's calls, oldest first. Cancelled ones may linger."""

    def __init__(self, strict: bool = False) -> None:
        """Unless it is `strict`, calls that came together leave together, which is quicker."""
        self.count = 0
        self._strict = strict
        self._heap: list[tuple[int, int, Ints]] = []
        self._serial = itertools.count()

    @property
    def first(self) -> int:
        return self._heap[0][0]

    def put(self, rising: Ints) -> None:
        if len(rising):
            heapq.heappush(self._heap, (rising.item(0), next(self._serial), rising))
            self.count += len(rising)

    def take(self, most: int) -> Ints:
        """At least one call, if there is any; a strict queue may keep back some of the others."""
        parts = []
        end = self.first + most if self._strict and self._heap else math.inf
        while most > 0 and self._heap and self.first < end:
            ids = heapq.heappop(self._heap)[2]
            taken = ids[: ids.searchsorted(end)] if self._strict else ids[:most]
            self.count -= len(ids)
            self.put(ids[len(taken) :])
            parts.append(taken)
            most -= len(taken)
        return union(parts)


class Ready:
    """Lanes are kept in order of urgency, so that thousands of priorities cost little."""

    def __init__(self, lanes: Lanes) -> None:
        self.queues: dict[int, ReadyQueue] = {}
        self._lanes = lanes
        self._order: dict[str, list[tuple[tuple[int, bool], int]]] = {
            where: [] for where in (JOURNAL, DRIVER, "gpu", "cpu", "any")
        }

    def put(self, number: int, rising: Ints) -> None:
        if not len(rising):
            return
        if number not in self.queues:
            lane = self._lanes[number]
            self.queues[number] = ReadyQueue(strict=bool(lane.stateful))
            bisect.insort(self._order[lane.where], (lane.urgency, number))
        self.queues[number].put(rising)

    def places(self) -> list[str]:
        """Calls that can run anywhere come last, to get the devices that the others leave."""
        return [where for where, order in self._order.items() if order]

    def by_urgency(self, where: str) -> Iterator[list[int]]:
        """The lanes of one place that have calls, in groups of equal urgency."""
        order, at = self._order[where], 0
        while at < len(order):
            urgency = order[at][0]
            group: list[int] = []
            while at < len(order) and order[at][0] == urgency and len(group) < _MOST_IN_GROUP:
                if self.queues[number := order[at][1]].count:
                    group.append(number)
                    at += 1
                else:
                    del self.queues[number], order[at]
            yield group
