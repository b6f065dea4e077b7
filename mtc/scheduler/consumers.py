"""Finds the calls that wait for given calls."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mtc.model.indexing import NO_IDS, Ints, Mask, join, ranges


class Consumers:
    """Edges in a few runs sorted by producer. Runs of like size merge, so adding stays cheap."""

    def __init__(self, unsettled: Callable[[Ints], Mask]) -> None:
        self._unsettled = unsettled
        self._runs: list[tuple[Ints, Ints]] = []

    def add(self, producers: Ints, consumers: Ints) -> None:
        if not len(producers):
            return
        while self._runs and len(self._runs[-1][0]) <= 2 * len(producers):
            older_producers, older_consumers = self._runs.pop()
            needed = self._unsettled(older_producers)
            producers = np.concatenate([older_producers[needed], producers])
            consumers = np.concatenate([older_consumers[needed], consumers])
        order = np.argsort(producers, kind="stable")
        self._runs.append((producers[order], consumers[order]))

    def of(self, rising: Ints) -> tuple[Ints, Ints]:
        """The producer and the consumer of each edge that leaves these calls."""
        if not self._runs or not len(rising):
            return NO_IDS, NO_IDS
        sources, targets = [], []
        low, high = rising.item(0), rising.item(-1)
        consecutive = high - low + 1 == len(rising)
        for producers, consumers in self._runs:
            start, stop = producers.searchsorted((low, high + 1))
            if start == stop:
                continue
            producers, consumers = producers[start:stop], consumers[start:stop]
            if not consecutive:
                first = producers.searchsorted(rising)
                edges = ranges(first, producers.searchsorted(rising, "right") - first)
                producers, consumers = producers[edges], consumers[edges]
            sources.append(producers)
            targets.append(consumers)
        return join(sources), join(targets)

    def clear(self) -> None:
        self._runs.clear()
