"""Describes batches and bundles for the report, with those that fed them."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Generic, TypeVar

from mtc.model.batch import Batch
from mtc.model.indexing import Ints
from mtc.model.records import BundleRecord, Label, Share, Submission
from mtc.model.task import HIDDEN_FAMILIES
from mtc.scheduler.bundle import Bundle
from mtc.scheduler.outcomes import label

_REMEMBERED = 256
_SAMPLE = 6  # Producers looked up for each batch or bundle.

Tag = TypeVar("Tag")


class _Recent(Generic[Tag]):
    def __init__(self) -> None:
        self._entries: collections.deque[tuple[int, int, Ints | None, Tag]] = collections.deque(
            maxlen=_REMEMBERED
        )

    def add(self, rising: Ints, tag: Tag) -> None:
        first, last = rising.item(0), rising.item(-1)
        self._entries.appendleft(
            (first, last, rising if last - first >= len(rising) else None, tag)
        )

    def tags(self, calls: Ints) -> Iterator[Tag]:
        """The tags of a sample of these calls."""
        for call in {*calls[:: len(calls) // _SAMPLE + 1].tolist(), *calls[-1:].tolist()}:
            for first, last, ids, tag in self._entries:
                if first <= call <= last and (ids is None or ids[ids.searchsorted(call)] == call):
                    yield tag
                    break


class Lineage:
    """A bounded sample of who fed whom: enough for a critical path, at no cost per call."""

    def __init__(self) -> None:
        self._labels: _Recent[Label] = _Recent()
        self._bundles: _Recent[int] = _Recent()

    def submissions(self, batches: list[Batch], now: float) -> Iterator[Submission]:
        shown = [batch for batch in batches if batch.task.family not in HIDDEN_FAMILIES]
        for batch in shown:
            self._labels.add(batch.ids, label(batch))
        for batch in batches:
            if batch.task.family in HIDDEN_FAMILIES and (sources := self._sources(batch)):
                self._labels.add(batch.ids, min(sources))  # Parts of a value go by its name.
        for batch in shown:
            task, first = batch.task, batch.ids.item(0)
            yield Submission(
                label(batch),
                task.family,
                len(batch),
                first,
                batch.submitted,
                now,
                task.unfusable,
                task.stateful,
                self._sources(batch),
            )

    def _sources(self, batch: Batch) -> frozenset[Label]:
        if all(column.refs is None and not column.nested for column in batch.columns):
            return frozenset()
        return frozenset(self._labels.tags(batch.edges()[0]))

    def record(self, bundle: Bundle, now: float) -> BundleRecord:
        needs = frozenset(self._bundles.tags(bundle.imported) if len(bundle.imported) else ())
        self._bundles.add(bundle.ids, bundle.number)
        return BundleRecord(
            bundle.number,
            bundle.cut,
            now,
            [Share(label(b), len(b), b.submitted, b.ids.item(0)) for b in bundle.batches],
            [(reply.device, reply.timing) for reply in bundle.replies],
            tuple(run.place for reply in bundle.replies for run in reply.runs),
            needs,
        )
