"""What a worker is doing, in shared memory, so that it can be read after the worker has died."""

from __future__ import annotations

import ctypes
import mmap
import os

STARTING, READY = -1, 0  # In place of an order, before and after it has opened its device.
NO_CALL = -2  # Between calls: compiling, planning or idle.
SOME_CALL = -1  # In one of several calls that a GPU runs at once.
CALL = 1  # The index in `words`, for loops that can't afford the property.
_BYTES = 24


class Progress:
    def __init__(self, descriptor: int, create: bool = False) -> None:
        if create:
            os.ftruncate(descriptor, _BYTES)
        self._memory = mmap.mmap(descriptor, _BYTES)
        self.words = memoryview(self._memory).cast("q")  # The order, the call, and a count of runs.
        if create:
            self.words[0], self.words[CALL] = STARTING, NO_CALL

    @property
    def order(self) -> int:
        return self.words[0]

    @order.setter
    def order(self, number: int) -> None:
        self.words[0] = number

    @property
    def call(self) -> int:
        return self.words[CALL]

    @call.setter
    def call(self, call: int) -> None:
        self.words[CALL] = call

    @property
    def call_address(self) -> int:
        return ctypes.addressof(ctypes.c_int64.from_buffer(self._memory, 8 * CALL))

    def begin(self, call: int) -> None:
        """Start a run. The count tells a second run of one call from a long first one."""
        self.words[2] += 1
        self.words[CALL] = call
