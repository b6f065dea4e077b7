"""Records the calls that a workflow makes, and pairs them with those of another."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from mtc.engine.engine import Engine
from mtc.language.base import TaskBase
from mtc.language.future import Future, future_kind, part_of
from mtc.language.scope import stage
from mtc.measure.summary import NO_STAGE
from mtc.model.batch import Batch
from mtc.model.task import HIDDEN_FAMILIES
from mtc.model.values import OUTPUT_BITS

_serial = itertools.count()


class Call(NamedTuple):
    stage: str
    number: int  # Among the calls of its task in its stage.
    batch: Batch
    id: int
    future: Future

    @property
    def name(self) -> str:
        return self.batch.task.name

    def describe(self) -> str:
        return f"call {self.number} of {self.batch.describe(self.id)}"


def outcome(future: Future) -> Any:
    """Its value or its exception."""
    error = future.exception()
    return future.result() if error is None else error


@contextlib.contextmanager
def traced(engine: Engine, workflow: TaskBase, arguments: Any) -> Iterator[tuple[Any, list[Call]]]:
    """The workflow's outcome, and its calls in order. Their values are kept inside the block."""
    intake = engine._loop.intake
    if intake.witness is not None:
        raise RuntimeError("An engine compares one workflow at a time.")
    batches = intake.witness = []
    try:
        with engine.active(), stage(label := f"compare {next(_serial)}"):
            future = workflow(**arguments)
        result = outcome(future)
        engine.wait()
        yield result, list(_calls(intake, batches, label))
    finally:
        intake.witness = None


def _calls(intake: Any, batches: list[Batch], label: str) -> Iterator[Call]:
    own = []
    for batch in batches:
        _, found, inner = f"{batch.stage}/".partition(f"{label}/")
        if found and batch.task.family not in (*HIDDEN_FAMILIES, "flow"):
            own += [(call, inner[:-1] or NO_STAGE, batch) for call in batch.ids.tolist()]
    seen = collections.Counter[tuple[str, str]]()
    for call, inner, batch in sorted(own, key=lambda entry: entry[0]):
        key = inner, batch.task.name
        future = part_of(None, intake, call << OUTPUT_BITS, future_kind(batch.task.name))
        future.exception()  # The comparison reports failures, so the engine needn't.
        yield Call(key[0], seen[key], batch, call, future)
        seen[key] += 1


def partners(ours: list[Call], theirs: list[Call]) -> dict[int, Call]:
    """The reference's call for each of ours that has one, by id.

    In a stage, calls pair up by task and number. If the tasks were renamed but the counts are
    equal, they pair up in order.
    """
    sides: dict[str, tuple[list[Call], list[Call]]] = collections.defaultdict(lambda: ([], []))
    for side, calls in enumerate((ours, theirs)):
        for call in calls:
            sides[call.stage][side].append(call)
    found: dict[int, Call] = {}
    for own, other in sides.values():
        renamed = {call.name for call in own} != {call.name for call in other}
        if renamed and len(own) == len(other):
            found |= {call.id: partner for call, partner in zip(own, other, strict=True)}
        else:
            named = {(call.name, call.number): call for call in other}
            found |= {c.id: named[c.name, c.number] for c in own if (c.name, c.number) in named}
    return found
