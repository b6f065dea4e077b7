"""Large arrays that stay on the device from bundle to bundle, as room allows."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import NamedTuple

from mtc.devices.backend import Backend, Memory, Stream, drain
from mtc.model.blobs import Blob
from mtc.model.indexing import ints
from mtc.node.kernels.series import stepped
from mtc.node.kernels.table import ALIGNMENT, Operation, Span, Table, aligned

_FEWEST_PASSING, _MOST_PASSING_BYTES = 4, 1 << 24
_MOST_PINNED_BYTES = 1 << 28  # CuPy keeps what it has pinned, rounded up to a power of two.
_MOST_REMEMBERED = 1 << 14


class Resident(NamedTuple):
    memory: Memory
    checksum: int


class SharedArrays:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._resident: collections.OrderedDict[str, Resident] = collections.OrderedDict()
        self._passed: set[str] = set()
        self._nbytes = 0
        self.uploaded = 0

    def passing(self, blobs: Sequence[Blob]) -> set[str]:
        """The keys of those that are quicker sent together, unless and until they come again."""
        new = {
            blob.key: len(blob)
            for blob in blobs
            if len(blob) <= _MOST_PASSING_BYTES
            and blob.key not in self._resident
            and blob.key not in self._passed
        }
        if len(new) < _FEWEST_PASSING or sum(new.values()) > _MOST_PINNED_BYTES:
            return set()
        if len(self._passed) > _MOST_REMEMBERED:
            self._passed.clear()
        self._passed.update(new)
        return set(new)

    def get(self, blobs: Sequence[Blob], stream: Stream) -> list[Resident]:
        found = {b.key: self._resident[b.key] for b in blobs if b.key in self._resident}
        for key in found:
            self._resident.move_to_end(key)
        if new := list({blob.key: blob for blob in blobs if blob.key not in found}.values()):
            nbytes = sum(map(len, new))
            while self._resident and self._nbytes + nbytes > self._backend.cache_bytes:
                self._nbytes -= len(self._resident.popitem(last=False)[1].memory.array)
            for blob, resident in zip(new, self._upload(new, stream.urgent), strict=True):
                self._resident[blob.key] = found[blob.key] = resident
            self._nbytes += nbytes
            self.uploaded += nbytes
        return [found[blob.key] for blob in blobs]

    def _upload(self, blobs: list[Blob], stream: Stream) -> list[Resident]:
        """Their checksums are taken now, while no kernel can have written to them."""
        backend, table, count = self._backend, Table(), len(blobs)
        rooms = [aligned(len(blob) + ALIGNMENT) for blob in blobs]
        memories = [backend.allocate(room) for room in rooms]
        sums, checksums = backend.allocate(8 * count), backend.pinned(8 * count)
        addresses = ints([memory.address for memory in memories])
        span = Span(Operation.SUM, count, addresses, ints(rooms), stepped(sums.address, 8, count))
        sweep = table.sweep([span])
        table.stage(backend)
        for blob, memory in zip(blobs, memories, strict=True):
            stream.upload(memory.address, blob.view)
        stream.zero(sums.address, 8 * count)
        table.upload(stream)
        table.run(stream, sweep)
        stream.download(checksums, sums.address)
        drain(stream)
        found = zip(blobs, memories, checksums.view("u8").tolist(), strict=True)
        return [Resident(m._replace(array=m.array[: len(b)]), sum_) for b, m, sum_ in found]

    def clear(self) -> None:
        self._resident.clear()
        self._nbytes = 0
