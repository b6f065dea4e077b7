"""Brings a leg's input arrays and scalar columns to the device."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mtc.devices.backend import Backend, Memory, Stream, drain
from mtc.model.arrays import Arrays, host_bytes, on_device
from mtc.model.blobs import BLOB_BYTES, Blob
from mtc.model.copying import copy_all
from mtc.model.indexing import Array, ints, ranges
from mtc.node.kernels import series
from mtc.node.kernels.series import Series, stepped
from mtc.node.kernels.table import Operation, Span, Table

ALIGNMENT = 32  # That of the widest vector type.


def aligned(nbytes: Any) -> Any:
    return (nbytes + ALIGNMENT - 1) & -ALIGNMENT


class Resident(NamedTuple):
    memory: Memory
    checksum: int


class SharedArrays:
    """Large arrays that stay on the device from bundle to bundle, as room allows."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._resident: collections.OrderedDict[str, Resident] = collections.OrderedDict()
        self._nbytes = 0
        self.uploaded = 0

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


@dataclass(slots=True)
class Block:
    """Arrays that travel together."""

    arrays: Arrays
    name: str  # The parameter that first used them.
    packed: bool  # Scalars lie end to end; arrays are aligned.
    address: int = 0
    starts: Series = 0
    nbytes: int = 0
    checksum: int | None = None  # Known beforehand, for a shared array.
    protected: bool = False  # A write to it ends the process.
    room: Any = 0  # For each array, with the gap after it.

    @property
    def blob(self) -> Blob | None:
        """Its bytes, if they are one array so large that other bundles may have it too."""
        data = self.arrays.data
        large = type(data) is Blob and self.arrays.count == 1 and len(data) >= BLOB_BYTES
        return data if large else None

    @property
    def addresses(self) -> Series:
        return series.shifted(self.starts, self.address)


class Inputs:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.nbytes = 0  # Copied through the staging buffer.
        self._staged: list[Block] = []
        self._kept: list[Any] = []

    def add(self, arrays: Arrays, name: str, packed: bool = False) -> Block:
        self.blocks.append(Block(arrays, name, packed))
        return self.blocks[-1]

    def place(self, backend: Backend, stream: Stream, shared: SharedArrays, isolated: bool) -> None:
        """Give each block its address. The large shared arrays are uploaded now."""
        padding, large = ALIGNMENT if backend.sanitizing else 0, []
        # A suspect's write must be named, so it gets a copy.
        in_place = backend.reads_host_memory and not (isolated or backend.sanitizing)
        for block in self.blocks:
            if (blob := block.blob) is None:
                self._stage(block, padding)
            elif in_place and blob.read_only and not blob.view.ctypes.data % ALIGNMENT:
                block.address, block.protected = blob.view.ctypes.data, True
                self._kept.append(blob)
            else:
                large.append((block, blob))
        residents = shared.get([blob for _, blob in large], stream) if large else []
        for (block, blob), (memory, block.checksum) in zip(large, residents, strict=True):
            block.address, block.nbytes = memory.address, aligned(len(blob) + ALIGNMENT)
        self._kept += residents
        if self._staged:
            self._memory = memory = backend.allocate(self.nbytes)
            self._staging = (
                memory.array if backend.reads_host_memory else backend.pinned(self.nbytes)
            )
            for block in self._staged:
                block.address += memory.address

    def _stage(self, block: Block, padding: int) -> None:
        count, sizes = block.arrays.count, _sizes(block.arrays)
        block.room = sizes if block.packed else aligned(sizes + padding)
        block.starts = series.starts(block.room, count)
        block.address = self.nbytes
        block.nbytes = aligned(series.total(block.room, count) + ALIGNMENT)
        self.nbytes += block.nbytes
        self._staged.append(block)

    def take_values(self, alike: Inputs) -> None:
        """Hold the arrays of other inputs that have the same shapes and the same shared arrays."""
        for block, other in zip(self.blocks, alike.blocks, strict=True):
            block.arrays = other.arrays

    def upload(self, backend: Backend, stream: Stream) -> None:
        on_host, copies = [], []
        for block in self._staged:
            arrays = block.arrays
            if on_device(arrays.data):
                sizes = _sizes(arrays)
                sources = series.shifted(series.starts(sizes, arrays.count), arrays.data.data.ptr)
                copies.append(Span(Operation.COPY, arrays.count, sources, sizes, block.addresses))
            else:
                offset = block.address - self._memory.address
                on_host += _lay_out(self._staging[offset : offset + block.nbytes], block)
        copy_all(on_host)
        if not backend.reads_host_memory and len(copies) < len(self._staged):
            stream.upload(self._memory.address, self._staging)
        if copies:
            self._kept.append(table := Table())
            table.run_once(copies, backend, stream)


def _sizes(arrays: Arrays) -> Any:
    return arrays.nbytes // arrays.count if arrays.kinds is None else arrays.sizes


def _lay_out(target: Array, block: Block) -> list[tuple[Array, Array]]:
    """Copies the arrays to their places, or returns the targets and sources of that copying."""
    arrays, data, room = block.arrays, host_bytes(block.arrays.data), block.room
    count, sizes = arrays.count, _sizes(arrays)
    if count == 1 or (isinstance(sizes, int) and sizes == room):
        return [(target[: len(data)], data)]
    if isinstance(sizes, int):
        return [
            (target[: count * room].reshape(count, room)[:, :sizes], data.reshape(count, sizes))
        ]
    if len(data) <= 128 * count:
        target[ranges(series.number(block.starts), sizes)] = data
        return []
    source, targets, sources = 0, target.data, data.data
    for start, size in zip(series.number(block.starts).tolist(), sizes.tolist(), strict=True):
        targets[start : start + size] = sources[source : source + size]
        source += size
    return []
