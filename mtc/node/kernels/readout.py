"""Reads the words that a replica sent back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mtc.model.indexing import Array, ints, nonzero
from mtc.node.kernels.arena import Arena, Word

_STOPPED_ITSELF = -1
_WROTE_INPUT = "wrote into its input '{}'. To change an argument, name it in inout="


class Damage(NamedTuple):
    row: int  # -1 if any call may have done it.
    what: str


def _marked(values: Array) -> list[int]:
    return nonzero(values).tolist() if np.count_nonzero(values) else []


class Readout:
    """Times are the device's nanoseconds, and 0 for a call that didn't run."""

    def __init__(self, arena: Arena, report: Array, runs_every_call: bool) -> None:
        self._arena = arena
        self._words = report.view(np.uint64)
        self._runs_every_call = runs_every_call
        self.started, self.ended, self._damaged = (
            self._column(which).view(np.int64) for which in (Word.STARTED, Word.ENDED, Word.DAMAGED)
        )

    def _column(self, which: Word) -> Array:
        rows = self._arena.plan.leg.count
        return self._words[which * rows : (which + 1) * rows]

    def checksums(self) -> Array:
        leg = self._arena.plan.leg
        return self._column(Word.CHECKSUM).copy() if leg.verified else np.zeros(leg.count, "u8")

    def raised(self) -> dict[int, int]:
        """The rows whose jit functions raised an exception, each with its code."""
        if not np.count_nonzero(self._damaged):
            return {}
        rows = nonzero(self._damaged < _STOPPED_ITSELF)
        codes = _STOPPED_ITSELF - self._damaged[rows]
        return dict(zip(rows.tolist(), codes.tolist(), strict=True))

    def damage(self) -> Iterator[Damage]:
        for row in _marked(self._damaged):
            if self._damaged[row] >= _STOPPED_ITSELF:
                yield Damage(row, self._describe(row, self._damaged.item(row)))
        if self._runs_every_call:  # Then only an overwritten wrapper fails to note a call's end.
            for row in _marked(self.ended == 0):
                yield Damage(row, "wrote outside its shared memory")
        for first, length, name, first_row in self._arena.watches:
            middle = first + length
            before, after = self._words[first:middle], self._words[middle : middle + length]
            for at in _marked(before != after):
                if name:
                    yield Damage(first_row + at, _WROTE_INPUT.format(name))
                elif (block := self._arena.inputs[at]).checksum != after.item(at):
                    yield Damage(-1, _WROTE_INPUT.format(block.name))

    def _describe(self, row: int, bits: int) -> str:
        plan = self._arena.plan
        part = plan.parts[plan.leg.part_of(ints([row])).item()]
        if bits == _STOPPED_ITSELF:
            return f"stopped: {part.loaded.fault_text()}"
        # A long overrun damages later guards too, so the first one names the culprit.
        number = self._arena.owned(part)[(bits & -bits).bit_length() - 1]
        name = part.bound.kernel.parameters[number].name
        return f"wrote outside the bounds of '{name}'. Check its shape"
