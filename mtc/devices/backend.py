"""What a back end must provide."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from mtc.model.arrays import Shape
from mtc.model.indexing import Array, Ints
from mtc.model.messages import Kind
from mtc.model.program import Program


class Memory(NamedTuple):
    """Freed with the last reference to `array`, which must outlive the work that uses it."""

    address: int  # A multiple of 256.
    array: Any  # Of bytes: NumPy's or CuPy's.


class Launch(NamedTuple):
    """Calls of one kernel, at consecutive positions of its part of a table."""

    first: int
    calls: int
    blocks: int  # Of all the calls, helpers included.
    block: Shape
    shared_bytes: int
    waits: bool  # Some blocks wait for others, so they must take tickets.
    grid: Shape | None = None  # For one call that can't be fused.

    def steps(self, part: int) -> list[tuple[Shape, tuple[int, ...]]]:
        """For a call that can't be fused: its helpers' grid and its own, with their arguments."""
        assert self.grid is not None
        helpers = self.blocks - math.prod(self.grid)
        steps = [((helpers, 1, 1), 0), (self.grid, helpers)]
        return [(grid, (part, self.first, 1, 0, skip)) for grid, skip in steps if all(grid)]


class Event(Protocol):
    def done(self) -> bool: ...

    def since(self, earlier: Any) -> float:
        """Seconds between two events that are done."""


class Stream(Protocol):
    """Work on one stream runs in order. Each method may return before its work has begun."""

    @property
    def urgent(self) -> Stream:
        """Another stream, or this one, whose work doesn't queue behind the device's kernels."""

    def upload(self, address: int, source: Array) -> None: ...
    def download(self, target: Array, address: int) -> None: ...
    def zero(self, address: int, nbytes: int) -> None: ...
    def sweep(self, spans: int, count: int, most_pieces: int) -> None: ...
    def mark(self) -> Event: ...
    def wait(self, event: Any) -> None: ...


class Loaded(Protocol):
    """A compiled kernel."""

    def prepare(self, block: Shape, shared_bytes: int) -> int:
        """Get ready for such blocks, and say how many the whole device runs at once.

        Raises `ValueError` if it can't run them.
        """

    def launch(self, stream: Any, part: int, launch: Launch, tickets: int) -> None: ...

    def fault_text(self) -> str:
        """Why the last call that stopped itself did so."""


class Backend(Protocol):
    kind: Kind
    overlaps: bool  # Whether it is worth starting an order before the last has ended.
    reads_host_memory: bool
    sanitizing: bool
    cache_bytes: int  # How much memory shared arrays may keep.

    def allocate(self, nbytes: int) -> Memory:
        """Raises `MemoryError`."""

    def pinned(self, nbytes: int) -> Array:
        """Host bytes that copies can use while the host goes on."""

    def can_split(self) -> bool:
        """Whether the device splits into two sets of multiprocessors."""

    def streams(self, half: int | None = None) -> Sequence[Stream]: ...

    def compile(self, program: Program) -> None:
        """Make `load` quick. Any thread may call it."""

    def load(self, program: Program) -> Loaded: ...

    def annotate(self, name: str) -> Callable[[], None]:
        """Begin a range for profilers such as Nsight. The function returned ends it."""

    def expect(self, ids: Ints, seconds: float | None) -> None:
        """The next leg's ids by row, to name a call that crashes, and when to start no more.

        Only a device that runs one call at a time can heed either.
        """


def drain(stream: Stream) -> None:
    """Spin until a stream's work is done. For short waits only."""
    event = stream.mark()
    while not event.done():
        pass
