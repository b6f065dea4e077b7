"""Writes the tables that `mtc/devices/include/table.h` reads."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mtc.devices.backend import Backend, Memory, Stream
from mtc.model.indexing import Array
from mtc.node.kernels.series import Series, largest

ALIGNMENT = 32  # Of every array: that of the widest vector type.
_BYTES_PER_PIECE = 4096
_ENOUGH_PIECES = 1 << 16


def aligned(nbytes: Any) -> Any:
    return (nbytes + ALIGNMENT - 1) & -ALIGNMENT


class Operation(enum.IntEnum):
    COPY = 0
    SUM = 1
    FENCE = 2
    INSPECT = 3


class Span(NamedTuple):
    operation: Operation
    rows: int
    address: Series
    nbytes: Series
    target: Series = 0
    salt: int = 0


class Place(int):
    """A position in the table, in words. It becomes an address once the table has one."""


class Sweep(NamedTuple):
    spans: Place
    span_count: int
    most_pieces: int


class Table:
    """Words first, then the arrays that series point to."""

    def __init__(self) -> None:
        self._words: list[int] = []
        self._places: list[int] = []  # The words that hold a `Place`.
        self._arrays: list[tuple[int, Array]] = []  # Each with the word that points to it.
        self._memory: Memory | None = None
        self._staged: Array | None = None
        self._in_place = False

    def here(self) -> Place:
        return Place(len(self._words))

    def numbers(self, *values: int) -> None:
        for value in values:
            if type(value) is Place:
                self._places.append(len(self._words))
            self._words.append(value)

    def series(self, all_series: Iterable[Series]) -> Place:
        place = self.here()
        self._add(all_series)
        return place

    def _add(self, all_series: Iterable[Series]) -> None:
        words = self._words
        for series in all_series:
            if isinstance(series, int):
                words += (series, 0, 0)
            elif isinstance(series, range):
                words += (series.start, series.step, 0)
            else:
                self._arrays.append((len(words), series))
                words += (0, 8, 1)

    def sweep(self, spans: Sequence[Span]) -> Sweep:
        place, most = self.here(), 0
        for operation, rows, address, nbytes, target, salt in spans:
            pieces = 1 + min(largest(nbytes) // _BYTES_PER_PIECE, _ENOUGH_PIECES // rows)
            most = max(most, pieces * rows)
            self._words += (operation, rows, pieces, salt)
            self._add((address, nbytes, target))
        return Sweep(place, len(spans), most)

    def stage(self, backend: Backend) -> None:
        """Give the finished table its memory. Keep it until the work that reads it is done."""
        words, end = self._words, len(self._words)
        homes: dict[int, tuple[int, Array]] = {}
        for _, array in self._arrays:
            if id(array) not in homes:
                homes[id(array)] = end, array
                end += len(array)
        self._memory = backend.allocate(8 * end)
        self._in_place = backend.reads_host_memory
        self._staged = self._memory.array if self._in_place else backend.pinned(8 * end)
        staged, base = self._staged.view(np.int64), self._memory.address
        for at in self._places:
            words[at] = base + 8 * words[at]
        for at, array in self._arrays:
            words[at] = base + 8 * homes[id(array)][0]
        staged[: len(words)] = words
        for start, array in homes.values():
            staged[start : start + len(array)] = array

    def upload(self, stream: Stream) -> int:
        """Returns the bytes copied."""
        assert self._staged is not None
        if self._in_place:
            return 0
        stream.upload(self.address(Place(0)), self._staged)
        return len(self._staged)

    def run_once(self, spans: Sequence[Span], backend: Backend, stream: Stream) -> None:
        sweep = self.sweep(spans)
        self.stage(backend)
        self.upload(stream)
        self.run(stream, sweep)

    def address(self, place: Place) -> int:
        assert self._memory is not None
        return self._memory.address + 8 * place

    def run(self, stream: Stream, sweep: Sweep) -> None:
        if sweep.span_count:
            stream.sweep(self.address(sweep.spans), sweep.span_count, sweep.most_pieces)
