"""Faults in the memory that a call is given: its arrays and its scalars."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from mtc.studies.campaign.subject import Case


class Memory:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._ends = np.cumsum([0, *(8 * value.nbytes for value in case.arguments.values())])
        self.bits = float(self._ends[-1])

    def strike(self, random: np.random.Generator, timeout: float) -> tuple[str, Any]:
        bit = int(random.integers(self._ends[-1]))
        which = int(self._ends.searchsorted(bit, "right")) - 1
        name, value = list(self._case.arguments.items())[which]
        bit -= int(self._ends[which])
        element, within = divmod(bit, 8 * value.itemsize)
        index = ", ".join(map(str, np.unravel_index(element, value.shape)))
        place = f"bit {within} of {name}" + (f"[{index}]" if index else "")
        return place, functools.partial(self._run, name, bit, timeout)

    def _run(self, name: str, bit: int, timeout: float) -> Any:
        value = self._case.arguments[name].copy()
        value.reshape(-1).view(np.uint8)[bit // 8] ^= 1 << bit % 8
        return self._case.run(timeout, **{name: value})
