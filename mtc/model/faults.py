"""Deliberate bit flips, to see verification at work."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mtc.model.indexing import NO_IDS, Array, Ints, mix


class Flips(NamedTuple):
    rows: Ints
    choices: Ints  # For each, the bit: to be reduced modulo the bits of its output.
    used: Ints  # How many bits earlier runs may have had. An output with no more is spared.


@dataclass
class Faults:
    """Flip one bit in the output of a share `rate` of executions, before the checksum is taken.

    `device` confines the flips to one device. With `stuck`, a device flips the same bit every
    time, as broken hardware does. `injected` counts the flips made so far.
    """

    rate: float
    seed: int = 0
    device: str | None = None
    stuck: bool = False
    injected: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.rate, int | float) or not 0 <= self.rate <= 1:
            raise ValueError(f"Faults: rate must be a number from 0 to 1, not {self.rate!r}")

    def choose(self, ids: Ints, executions: Array, device: str, place: int) -> Flips:
        """The executions to spoil.

        `executions` numbers this run among those of each call. Two transient faults in one call
        hit different bits: on a real output of a few bytes they would often agree by chance.
        """
        if self.device not in (None, device):
            return Flips(NO_IDS, NO_IDS, NO_IDS)
        seed = zlib.crc32(repr(self.seed).encode())
        calls = mix(ids + (seed << 31))
        chance = mix(calls + executions.astype(np.uint64) + np.uint64(1)) >> np.uint64(11)
        rows = np.flatnonzero(chance < self.rate * 2.0**53)
        if self.stuck:
            return Flips(rows, np.full(len(rows), seed + place), 0 * rows)
        choices = (calls[rows] >> np.uint64(2)).astype(np.int64) + executions[rows]
        return Flips(rows, choices, executions[rows])
