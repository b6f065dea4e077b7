"""Gives calls their final outcome, and passes failures on to their dependents."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from concurrent.futures import CancelledError
from typing import Literal

import numpy as np

from mtc.model.batch import Batch
from mtc.model.indexing import NO_IDS, Ints, distinct, ints, join
from mtc.model.records import Label, Settlement
from mtc.model.results import Results
from mtc.model.task import HIDDEN_FAMILIES
from mtc.model.values import Failure, Unobserved
from mtc.scheduler.events import Instructions
from mtc.scheduler.graph import Graph, Settled

Outcome = Literal["committed", "restored", "failed", "cancelled"]


def label(batch: Batch) -> Label:
    return Label(batch.task.name, batch.stage)


class Outcomes:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._store = graph.store
        self._retried: collections.Counter[int] = collections.Counter()
        self.unobserved = Unobserved()
        self.out = Instructions()
        self.now = 0.0

    def commit(self, rising: Ints, values: Results, outcome: Outcome = "committed") -> None:
        if not len(rising):
            return
        if sum(len(ids) for ids, _ in values) < len(rising):
            # Readers wait only for calls whose futures they hold, and those come with values.
            bare = np.ones(len(rising), bool)
            bare[rising.searchsorted(join([ids for ids, _ in values]))] = False
            self._store.put(rising[bare], None)
        for ids, piece in values:
            self._store.put(ids, piece)
        self._store.release(self._settle(rising, outcome).producers, rising)

    def raised(self, errors: Mapping[int, Failure]) -> None:
        """Fail calls, or run them again if their tasks allow retries."""
        final, again = {}, []
        for call, failure in errors.items():
            if self._retried[call] < self._graph.entry_of(call).batch.task.options.retries:
                self._retried[call] += 1
                again.append(call)
            else:
                final[call] = failure
        if again:
            self.rerun(ints(sorted(again)))
        if final:
            self.fail(final)

    def rerun(self, rising: Ints, lane: int | None = None) -> None:
        tries = self._graph.calls.tries
        tries[rising] = tries[rising] % 255 + 1
        self._graph.give_back(rising, lane)

    def fail(self, errors: Mapping[int, Failure]) -> None:
        for call, failure in errors.items():
            if not failure.call:
                batch = self._graph.entry_of(call).batch
                failure.call = batch.describe(call)
                if not batch.task.answered_for:
                    self.unobserved.add(failure)
        self._spread(errors, "failed")

    def fail_all(self, rising: Ints, error: BaseException) -> None:
        self.fail(dict.fromkeys(rising.tolist(), Failure(error)))

    def cancel(self, rising: Ints) -> None:
        failure = Failure(CancelledError("the call was cancelled"))
        failure.call, failure.cancelled = "a call", True
        self._spread(dict.fromkeys(rising.tolist(), failure), "cancelled")

    def inherit(self, producers: Ints, consumers: Ints) -> None:
        """Fail the consumers of calls that failed earlier."""
        self._spread(self._dependents(producers, consumers, {}), "failed")

    def _spread(self, errors: Mapping[int, Failure], outcome: Outcome) -> None:
        shared: dict[tuple[Failure, str], Failure] = {}
        while errors:
            rising = ints(sorted(errors))
            self._store.put(rising, [errors[call] for call in rising.tolist()])
            settled = self._settle(rising, outcome)
            errors, outcome = self._dependents(settled.sources, settled.targets, shared), "failed"
            self._store.release(settled.producers, rising)

    def _dependents(
        self, producers: Ints, consumers: Ints, shared: dict[tuple[Failure, str], Failure]
    ) -> dict[int, Failure]:
        causes = self._store.failures(producers) if len(producers) else {}
        errors: dict[int, Failure] = {}
        for row, consumer in enumerate(consumers.tolist()):
            if consumer not in errors:
                cause, task = causes[row], self._graph.entry_of(consumer).batch.task
                if task.family in HIDDEN_FAMILIES:  # Part of a result fails as the whole did.
                    errors[consumer] = cause
                    continue
                if (cause.root, task.name) not in shared:
                    shared[cause.root, task.name] = cause.of_dependent(task.name)
                errors[consumer] = shared[cause.root, task.name]
        return errors

    def _settle(self, rising: Ints, outcome: Outcome) -> Settled:
        if self._retried:
            for call in rising[self._graph.calls.tries[rising] > 0].tolist():
                self._retried.pop(call, None)
        settled = self._graph.settle(rising)
        self.out.settled.append(rising)
        for batch, count in settled.counts:
            if batch.task.family not in HIDDEN_FAMILIES:
                self.out.records.append(Settlement(label(batch), outcome, count, self.now))
        return settled

    def unsettled(self) -> Ints:
        ids = distinct(
            join([entry.batch.ids for entry in self._graph.entries.values()] or [NO_IDS])
        )
        return ids[self._graph.calls.entry[ids] != 0]
