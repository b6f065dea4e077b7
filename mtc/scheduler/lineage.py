"""Describes finished bundles for the report, with the bundles that fed them."""

from __future__ import annotations

import bisect
import collections

import numpy as np

from mtc.model.indexing import Ints
from mtc.model.records import BundleRecord, Label, Share
from mtc.scheduler.bundle import Bundle
from mtc.scheduler.outcomes import label

_REMEMBERED = 256  # Batches of recent bundles.
_SAMPLE = 8  # Edges looked at in each bundle.


class Lineage:
    """A bounded sample of who fed whom: enough for a critical path, at no cost per call."""

    def __init__(self) -> None:
        self._recent: collections.deque[tuple[int, int, Ints, int, Label]] = collections.deque(
            maxlen=_REMEMBERED
        )

    def record(self, bundle: Bundle, now: float) -> BundleRecord:
        shares = []
        for batch in bundle.batches:
            ids = batch.ids
            shares.append(Share(label(batch), len(ids), batch.submitted, ids.item(0)))
            self._recent.append((ids.item(0), ids.item(-1), ids, bundle.number, label(batch)))
        needs, flows = set(), set()
        if len(bundle.imported) or len(bundle.sources):
            for batch in bundle.batches[:: len(bundle.batches) // _SAMPLE + 1]:
                ends = batch[np.array([0, len(batch) - 1])] if len(batch) > 2 else batch
                producers = ends.edges()[0]
                for producer in set(producers[:: len(producers) // _SAMPLE + 1].tolist()):
                    if found := self._maker(producer):
                        needs.add(found[0])
                        flows.add((found[1], label(batch)))
        return BundleRecord(
            bundle.number,
            bundle.cut,
            now,
            shares,
            [(reply.device, reply.timing) for reply in bundle.replies],
            tuple(run.place for reply in bundle.replies for run in reply.runs),
            frozenset(needs - {bundle.number}),
            frozenset(flows),
        )

    def _maker(self, call: int) -> tuple[int, Label] | None:
        for first, last, ids, number, its_label in reversed(self._recent):
            if first <= call <= last and ids[bisect.bisect_left(ids, call)] == call:
                return number, its_label
        return None
