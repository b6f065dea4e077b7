"""What a worker is doing, in shared memory, so that it can be read after the worker has died."""

from __future__ import annotations

import ctypes
import mmap
from pathlib import Path

NO_CALL = -2  # Between calls: compiling, planning or idle.
SOME_CALL = -1  # In one of several calls that a GPU runs at once.
CALL = 1  # The index in `words`, for loops that can't afford the property.


class Progress:
    def __init__(self, path: Path, create: bool = False) -> None:
        if create:
            path.write_bytes(bytes(24))
        with path.open("r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 24)
        self.words = memoryview(self._memory).cast("q")  # The order, the call, and a count of runs.
        if create:
            self.words[0], self.words[CALL] = -1, NO_CALL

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
