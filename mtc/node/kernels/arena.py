"""One replica's memory: the words that come back to the host, counters, and the calls' buffers."""

from __future__ import annotations

import enum
from typing import NamedTuple

import numpy as np

from mtc.devices.backend import Backend
from mtc.node.kernels import series
from mtc.node.kernels.operands import Binding
from mtc.node.kernels.plan import PartPlan, Plan
from mtc.node.kernels.series import Series
from mtc.node.kernels.table import aligned

FRONT_BYTES = 256  # A guard before the first buffer.
_SLACK_BYTES = 1 << 20  # Takes the blow of an overrun, so that it can be named.


class Word(enum.IntEnum):
    """What comes back for each call."""

    STARTED = 0
    ENDED = 1
    DAMAGED = 2  # A bit for each damaged guard; -1 if the call stopped itself; less if it raised.
    CHECKSUM = 3


class Watch(NamedTuple):
    """Checksums of inputs: some words from before the kernels ran, then as many from after."""

    first_word: int
    length: int
    name: str = ""  # For inputs made in the leg: the parameter, and its part's first row.
    first_row: int = -1


class Arena:
    """The second replica is laid out backwards, so that a stray write lands elsewhere in it."""

    def __init__(self, plan: Plan, backend: Backend, backwards: bool) -> None:
        self.plan = plan
        self.backwards = backwards
        self.inputs = [block for block in plan.operands.inputs.blocks if not block.protected]
        self.watches: list[Watch] = []

        rows = plan.leg.count
        self._next_word = (Word.CHECKSUM + plan.leg.verified) * rows
        watched = len(self.inputs) + sum(len(part.watched) * part.count for part in plan.parts)
        self.report_bytes = aligned(8 * (self._next_word + 2 * watched))
        tickets = sum(part.launches for part in plan.parts)
        head = self.report_bytes + aligned(4 * (rows + tickets)) + FRONT_BYTES
        self.nbytes = head + plan.arena_bytes
        self._memory = backend.allocate(self.nbytes + _SLACK_BYTES)
        self.address = self._memory.address
        self.finished = self.address + self.report_bytes
        self.tickets = self.finished + 4 * rows
        self.first_buffer = self.address + head
        self.buffers = self._lay_out()  # By part and parameter, in the order of their addresses.
        self._operands = self._locate_operands()

    def owned(self, part: PartPlan) -> list[int]:
        """A part's parameters that have buffers, in the order of their addresses."""
        return list(reversed(part.room) if self.backwards else part.room)

    def _lay_out(self) -> dict[tuple[int, int], Series]:
        buffers, address, parts = {}, self.first_buffer, list(enumerate(self.plan.parts))
        for index, part in reversed(parts) if self.backwards else parts:
            for number in self.owned(part):
                room, size = part.room[number], series.total(part.room[number], part.count)
                if not self.backwards:
                    starts = series.starts(room, part.count)
                elif isinstance(room, int):
                    starts = series.stepped(size - room, -room, part.count)
                else:
                    starts = size - np.cumsum(room)
                buffers[index, number] = series.shifted(starts, address)
                address += size
        return buffers

    def _locate_operands(self) -> np.ndarray:
        plan = self.plan
        addresses = np.empty(plan.operands.count, np.int64)
        for first, block in plan.operands.items:
            addresses[first : first + block.arrays.count] = series.number(block.addresses)
        for (index, number), own in self.buffers.items() if len(plan.leg.sources) else ():
            operands = plan.parts[index].bound.bindings[number].operands
            series.look_up(addresses, operands)[:] = series.number(own)
        return addresses

    def address_of(self, binding: Binding) -> Series:
        """Where each row's input array or scalar is."""
        if binding.block is None:
            return series.look_up(self._operands, binding.operands)
        if binding.producers is None:
            return binding.block.addresses
        linked = self._operands[binding.operands]
        return np.where(binding.producers >= 0, linked, series.number(binding.block.addresses))

    def word(self, which: Word, row: int = 0) -> int:
        return self.address + 8 * (which * self.plan.leg.count + row)

    def words(self, which: Word, part: PartPlan) -> Series:
        return series.stepped(self.word(which, part.bound.part.first_row), 8, part.count)

    def watch(self, length: int, name: str = "", first_row: int = -1) -> tuple[Series, Series]:
        """The addresses for checksums from before, and from after."""
        self.watches.append(Watch(self._next_word, length, name, first_row))
        before = series.stepped(self.address + 8 * self._next_word, 8, length)
        self._next_word += 2 * length
        return before, series.shifted(before, 8 * length)
