"""Stays awake for a message that is likely to come at once.

A core that has gone to sleep takes longer to wake than a small call does to run.
"""

from __future__ import annotations

import time
from collections.abc import Callable

_SECONDS = 0.001
_MOST_SKIPS = 256


class Lingering:
    """It is tried ever less often while it fails: the sender may be waiting for this very core."""

    def __init__(self, cores: int, clock: Callable[[], float] = time.perf_counter) -> None:
        self._cores, self._clock = cores, clock
        self._skips = self._penalty = 0

    def until(self, has_news: Callable[[], object], orders_out: int) -> None:
        if orders_out >= self._cores:  # With the engine, some process has no core to itself.
            return
        if self._skips:
            self._skips -= 1
            return
        deadline = self._clock() + _SECONDS
        while not has_news() and self._clock() < deadline:
            pass
        if self._clock() < deadline:
            self._penalty //= 2
        else:
            self._skips = self._penalty = min(2 * self._penalty + 1, _MOST_SKIPS)
