"""All that the replicas of a leg have in common."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mtc.devices.backend import Loaded
from mtc.model.arrays import Shape
from mtc.model.indexing import Rows, groups, ints, nonzero, run_of
from mtc.node.kernels import series
from mtc.node.kernels.geometry import Geometry
from mtc.node.kernels.launches import Arrangement, arrange, schedule
from mtc.node.kernels.operands import Binding, Bound, Operands
from mtc.node.kernels.series import Series
from mtc.node.kernels.table import aligned

_NARROWEST_GUARD = 32
_SPARE_BYTES = 1 << 17  # For wider guards in a small leg, as each kernel's first legs are.
_WIDEST_GUARD = 4096


@dataclass
class PartPlan:
    bound: Bound
    loaded: Loaded
    nbytes: dict[int, Any]  # Of each pointer parameter's array, by row.
    room: dict[int, Any]  # For each owned buffer with its guard.
    copied: dict[int, Binding]  # What each `inout` starts as.
    watched: dict[int, Series]  # Bytes to checksum, of inputs made in the leg and not const.
    arrangement: Arrangement
    grid: list[Series]
    kept: Rows  # Whose outputs leave the device.
    kept_count: int
    filling: Any = 1.0  # The share of the device that each call fills.
    launches: int = 0

    @property
    def count(self) -> int:
        return self.bound.part.count

    @cached_property
    def memory(self) -> int:
        """The bytes that grow with its calls: their buffers, and inputs that aren't shared."""
        inputs = [
            self.nbytes[number]
            for number, binding in enumerate(self.bound.bindings)
            if self.bound.kernel.roles[number] == "input"
            and binding.producers is None
            and not isinstance(binding.operands, int)
        ]
        return sum(series.total(each, self.count) for each in (*self.room.values(), *inputs))


class Plan:
    """If `errors` isn't empty, the leg must be planned again without those rows."""

    def __init__(self, operands: Operands, loaded: list[Loaded], wary: bool) -> None:
        """With `wary`, guards are wide however many calls there are."""
        self.operands, self.errors = operands, operands.errors
        self.leg = leg = operands.leg
        spare = _WIDEST_GUARD if wary else min(_SPARE_BYTES // leg.count, _WIDEST_GUARD)
        self._least_guard = max(spare, _NARROWEST_GUARD)
        self.geometry = Geometry(self.operands)
        if self.errors:
            return
        self.parts = [self._part(index, kernel) for index, kernel in enumerate(loaded)]
        if self.errors:
            return
        self.phases = schedule(leg, self.geometry, [part.arrangement for part in self.parts])
        for phase in self.phases:
            for index, _ in phase:
                self.parts[index].launches += 1
        self.arena_bytes = sum(
            series.total(room, part.count) for part in self.parts for room in part.room.values()
        )

    def _part(self, index: int, loaded: Loaded) -> PartPlan:
        geometry, bound = self.geometry, self.operands.parts[index]
        kernel, part = bound.kernel, bound.part
        nbytes = {
            number: geometry.size(geometry.of(binding.operands)) * parameter.dtype.base.itemsize
            for number, (parameter, binding) in enumerate(
                zip(kernel.parameters, bound.bindings, strict=True)
            )
            if parameter.pointer
        }
        room = {number: _with_guard(nbytes[number], self._least_guard) for number in kernel.owned}
        copied = {n: source for (at, n), source in self.operands.sources.items() if at == index}
        watched: dict[int, Any] = {
            number: np.where(binding.producers >= 0, nbytes[number], 0)
            for number, binding in enumerate(bound.bindings)
            if binding.producers is not None
            and kernel.roles[number] == "input"
            and (kernel.casts_pointers or not kernel.parameters[number].const)
        }
        chore_bytes = sum(nbytes[number] for number in copied) + sum(watched.values())
        arrangement = arrange(geometry, index, chore_bytes, not kernel.program.unfusable)
        grid = geometry.launching[index].grid
        if isinstance(grid, int):
            dimensions = list(geometry.shapes[grid])
        else:
            table = ints([_three(shape) for shape in geometry.shapes])
            dimensions = [series.compact(table[grid, axis]) for axis in range(3)]
        keep = self.leg.keep[part.rows]
        kept_count = int(np.count_nonzero(keep))
        kept = slice(0, part.count) if kept_count == part.count else run_of(nonzero(keep))
        plan = PartPlan(
            bound,
            loaded,
            nbytes,
            room,
            copied,
            watched,
            arrangement,
            dimensions,
            kept,
            kept_count,
        )
        self._prepare(index, plan)
        return plan

    def _prepare(self, index: int, plan: PartPlan) -> None:
        geometry, part = self.geometry, plan.bound.part
        block, grid, shared = geometry.launching[index]
        shared = geometry.size(shared)
        capacity: Any = 1
        if isinstance(block, int) and isinstance(shared, int):
            capacity = self._capacity(plan, block, shared, range(part.count))
        else:
            capacity, rows = np.ones(part.count), np.arange(part.count)
            for key, some in groups(series.dense(block, part.count) << 20 | shared):
                capacity[some] = self._capacity(plan, key >> 20, key % (1 << 20), rows[some])
        blocks = geometry.size(grid)
        plan.filling = series.least(blocks / capacity, 1.0)
        if plan.bound.kernel.program.grid_sync:
            for row in nonzero(np.broadcast_to(blocks > capacity, part.count)).tolist():
                message = f"{part.name} synchronises its grid, so all its blocks must fit at once"
                self.errors[part.first_row + row] = ValueError(f"{message}: use fewer")

    def _capacity(self, plan: PartPlan, block: int, shared: int, rows: Iterable[int]) -> int:
        try:
            return plan.loaded.prepare(self.geometry.shapes[block], shared)
        except ValueError as error:
            self.errors.update((plan.bound.part.first_row + int(row), error) for row in rows)
            return 1


def _with_guard(nbytes: Any, least: int) -> Any:
    return aligned(nbytes + least + series.least(nbytes // 8, _WIDEST_GUARD))


def _three(shape: Shape | None) -> Shape:
    return shape if type(shape) is tuple and len(shape) == 3 else (0, 0, 0)
