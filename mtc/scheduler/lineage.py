"""Describes batches and bundles for the report, with those that fed them."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from mtc.model.batch import Batch
from mtc.model.indexing import Ints, run_of
from mtc.model.records import BundleRecord, Label, Share, Submission
from mtc.model.task import HIDDEN_FAMILIES
from mtc.model.values import OUTPUT_BITS
from mtc.scheduler.bundle import Bundle
from mtc.scheduler.outcomes import label

_REMEMBERED = 1 << 16
_LONG, _LONG_RUNS = 256, 64  # Long runs of calls are remembered apart, as ranges.
_SAMPLE = 6  # Producers looked up for each bundle, and for each column of a batch.

Tag = TypeVar("Tag")


class _Recent(Generic[Tag]):
    """Tags by call. Later calls take the places of earlier ones, so old tags are forgotten."""

    def __init__(self) -> None:
        self._runs: collections.deque[tuple[slice, Tag]] = collections.deque(maxlen=_LONG_RUNS)
        self._calls = np.full(_REMEMBERED, -1)
        self._tags = np.empty(_REMEMBERED, object)
        self._boxed = np.empty((), object)  # Else NumPy would take a tuple for a sequence.

    def add(self, rising: Ints, tag: Tag) -> None:
        if len(rising) > _LONG and isinstance(run := run_of(rising), slice):
            self._runs.appendleft((run, tag))
            return
        places, self._boxed[()] = rising % _REMEMBERED, tag
        self._calls[places], self._tags[places] = rising, self._boxed

    def tags(self, calls: Iterable[int]) -> Iterator[Tag]:
        for call in calls:
            if self._calls.item(call % _REMEMBERED) == call:
                yield self._tags.item(call % _REMEMBERED)
            else:
                yield from (tag for run, tag in self._runs if run.start <= call < run.stop)


def _sample(values: Ints) -> set[int]:
    return {*values[:: len(values) // _SAMPLE + 1].tolist(), *values[-1:].tolist()}


class Lineage:
    """A bounded sample of who fed whom: enough for a critical path, at little cost per call."""

    def __init__(self) -> None:
        self._labels: _Recent[Label] = _Recent()
        self._bundles: _Recent[int] = _Recent()

    def submissions(self, batches: list[Batch], now: float) -> Iterator[Submission]:
        shown = [(b, label(b)) for b in batches if b.task.family not in HIDDEN_FAMILIES]
        for batch, name in shown:
            self._labels.add(batch.ids, name)
        for batch in batches if len(shown) < len(batches) else ():
            if batch.task.family in HIDDEN_FAMILIES and (sources := self._sources(batch)):
                self._labels.add(batch.ids, min(sources))  # Parts of a value go by its name.
        for batch, name in shown:
            task, first = batch.task, batch.ids.item(0)
            yield Submission(
                name,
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
        sampled = [ref for refs, _ in batch.links() for ref in _sample(refs) if ref >= 0]
        return frozenset(self._labels.tags({ref >> OUTPUT_BITS for ref in sampled}))

    def record(self, bundle: Bundle, now: float) -> BundleRecord:
        needs = frozenset(
            self._bundles.tags(_sample(bundle.imported)) if len(bundle.imported) else ()
        )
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
