"""Keeps the plans and tables of small legs that come again with nothing new but their inputs.

A script that reads each result before its next call makes such legs, and planning them would take
many times as long as running them.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mtc.model.arrays import on_device
from mtc.node.job import Job
from mtc.node.kernels.operands import Operands
from mtc.node.kernels.plan import Plan
from mtc.node.kernels.replica import ReplicaRun

_MOST_CALLS = 2048
_MOST_BYTES = 1 << 22
_MOST_SHARED_BYTES = 1 << 25
_MOST_KEPT = 8
_MOST_SEEN = 64


@dataclass(slots=True)
class Setup:
    """The plan's own leg is the first that used it, so ids must come from the one being run."""

    key: Hashable | None
    plan: Plan
    replicas: list[ReplicaRun] = field(default_factory=list)  # Made when it first runs.


def outline(job: Job, operands: Operands) -> Hashable | None:
    """All that a setup depends on, or None for a leg that shouldn't get an earlier one."""
    order, leg = job.order, operands.leg
    careful = order.faults or order.tries is not None or order.isolated
    if leg.count > _MOST_CALLS or careful or job.several_legs or job.stays_on_device:
        return None
    facts: list[Any] = [order.replicas, leg.verified, leg.keep.tobytes()]
    for block in operands.inputs.blocks:
        arrays = block.arrays
        if on_device(arrays.data):
            return None
        facts += block.name, block.blob and block.blob.key, arrays.count
        facts += tuple(arrays.shapes), _frozen(arrays.kinds)
    for bound in operands.parts:
        facts += bound.part.task.key, bound.part.count
        for number in bound.kernel.shaping:
            facts.append(_frozen(bound.bindings[number].scalars))
    for binding in operands.given:
        facts += _frozen(binding.operands), _frozen(binding.producers)
    return tuple(facts)


def _frozen(values: Any) -> Hashable:
    return values.tobytes() if type(values) is np.ndarray else values


class Repeats:
    def __init__(self) -> None:
        self._seen: collections.deque[int] = collections.deque(maxlen=_MOST_SEEN)
        self._kept: dict[Hashable, Setup] = {}

    def take(self, key: Hashable | None) -> Setup | None:
        """It is the taker's alone until it is offered again."""
        return self._kept.pop(key, None)

    def offer(self, setup: Setup) -> None:
        """Only one that has come before is kept, since it keeps its arrays alive."""
        key, inputs = setup.key, setup.plan.operands.inputs
        own_bytes = setup.plan.arena_bytes + inputs.nbytes
        if key is None or own_bytes > _MOST_BYTES or inputs.large_bytes > _MOST_SHARED_BYTES:
            return
        if (mark := hash(key)) not in self._seen:
            self._seen.append(mark)
            return
        self._kept[key] = setup
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]

    def clear(self) -> None:
        self._kept.clear()
