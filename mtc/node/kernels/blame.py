"""Decides which calls of a leg answer for its damaged memory."""

from __future__ import annotations

import random
from collections.abc import Callable, Generator

import numpy as np

from mtc.devices.backend import Event
from mtc.model.errors import DeviceFault
from mtc.model.indexing import NO_IDS, Ints, distinct, groups, ints
from mtc.node.job import Job, Spoiled
from mtc.node.kernels.readout import Damage
from mtc.node.legs import Leg

TRIALS = 32  # If so many suspects are all guilty, trying the others would only delay the news.

Trial = Callable[[Leg], Generator[Event, None, list[Damage]]]


def accuse(job: Job, leg: Leg, damage: list[Damage], run: Trial) -> Generator[Event, None, None]:
    """Fail the guilty calls, or raise `Spoiled` to have the suspects sent again one by one."""
    rows = distinct(ints([row for row, _ in damage if row >= 0]))
    if job.count == 1 and (job.order.isolated or damage[0].row >= 0):
        job.fail({leg.ids.item(): _fault(leg, damage)})
        return
    # A call's producers in the leg have no results now, so it can't be tried without them.
    suspects = np.setdiff1d(rows if len(rows) else np.arange(leg.count), leg.targets)
    for part, some in groups(leg.part_of(suspects)):
        repeatable = not leg.parts[part].task.stateful
        if repeatable and (errors := (yield from _all_guilty(leg, suspects[some], run))):
            job.fail(errors)
            return
    # A write before a buffer's start damages a neighbour's guard.
    near = np.clip(np.concatenate([rows - 1, rows, rows + 1]), 0, leg.count - 1)
    raise Spoiled(np.unique(leg.ids[near]) if len(rows) else NO_IDS)


def _all_guilty(
    leg: Leg, suspects: Ints, run: Trial
) -> Generator[Event, None, dict[int, DeviceFault]]:
    """The errors of all the suspects; or none, once one of a sample has done no harm alone."""
    if len(suspects) < TRIALS:
        return {}
    first, *middle, last = suspects.tolist()
    errors = {}
    for row in (last, first, *random.Random(first).sample(middle, TRIALS - 2)):
        alone = leg.subset(ints([row]), NO_IDS)
        if not (damage := (yield from run(alone))):
            return {}
        errors[alone.ids.item()] = _fault(alone, damage)
    untried = DeviceFault(
        f"this call was not tried alone, because it was one of {len(suspects):,} suspects of "
        f"damage to memory, and all {TRIALS} that were tried were guilty. "
        f"The first: {errors[leg.ids.item(first)]}"
    )
    return dict.fromkeys(leg.ids[suspects].tolist(), untried) | errors


def _fault(alone: Leg, damage: list[Damage]) -> DeviceFault:
    return DeviceFault(f"{alone.parts[0].batches[0].describe(alone.ids.item())} {damage[0].what}")
