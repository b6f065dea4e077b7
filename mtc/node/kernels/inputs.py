"""Brings a leg's input arrays and scalar columns to the device."""

from __future__ import annotations

import collections
from dataclasses import dataclass
from typing import Any, NamedTuple

from mtc.devices.backend import Backend, Memory, Stream, drain
from mtc.model.arrays import Arrays, host_bytes, on_device
from mtc.model.blobs import BLOB_BYTES, Blob
from mtc.model.indexing import Array, ranges
from mtc.node.kernels import series
from mtc.node.kernels.series import Series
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

    def get(self, blob: Blob, stream: Stream) -> Resident:
        if blob.key not in self._resident:
            while self._resident and self._nbytes + len(blob) > self._backend.cache_bytes:
                self._nbytes -= len(self._resident.popitem(last=False)[1].memory.array)
            self._resident[blob.key] = self._upload(blob, stream)
            self._nbytes += len(blob)
            self.uploaded += len(blob)
        self._resident.move_to_end(blob.key)
        return self._resident[blob.key]

    def _upload(self, blob: Blob, stream: Stream) -> Resident:
        """Its checksum is taken now, while no kernel can have written to it."""
        backend, table = self._backend, Table()
        room = aligned(len(blob) + ALIGNMENT)
        memory, checksum = backend.allocate(room + 8), backend.pinned(8)
        stream.upload(memory.address, blob.view)
        stream.zero(memory.address + len(blob), room + 8 - len(blob))
        span = Span(Operation.SUM, 1, memory.address, room, memory.address + room)
        table.run_once([span], backend, stream)
        stream.download(checksum, memory.address + room)
        drain(stream)
        return Resident(
            Memory(memory.address, memory.array[: len(blob)]), checksum.view("u8").item()
        )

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

    @property
    def addresses(self) -> Series:
        return series.shifted(self.starts, self.address)


class Inputs:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.nbytes = 0  # Copied through the staging buffer.
        self._kept: list[Any] = []

    def add(self, arrays: Arrays, name: str, packed: bool = False) -> Block:
        self.blocks.append(Block(arrays, name, packed))
        return self.blocks[-1]

    def upload(
        self, backend: Backend, stream: Stream, shared: SharedArrays, isolated: bool
    ) -> None:
        staged, padding = [], ALIGNMENT if backend.sanitizing else 0
        for block in self.blocks:
            arrays, data = block.arrays, block.arrays.data
            if isinstance(data, Blob) and arrays.count == 1 and len(data) >= BLOB_BYTES:
                self._share(block, data, backend, stream, shared, isolated)
                continue
            sizes = _sizes(arrays)
            room = sizes if block.packed else aligned(sizes + padding)
            block.starts = series.starts(room, arrays.count)
            block.address = self.nbytes
            block.nbytes = aligned(series.total(room, arrays.count) + ALIGNMENT)
            self.nbytes += block.nbytes
            staged.append((block, room))
        if not staged:
            return
        memory = backend.allocate(self.nbytes)
        staging = memory.array if backend.reads_host_memory else backend.pinned(self.nbytes)
        self._kept += memory, staging
        copies = []
        for block, room in staged:
            arrays, offset = block.arrays, block.address
            block.address += memory.address
            if on_device(arrays.data):
                sizes = _sizes(arrays)
                sources = series.shifted(series.starts(sizes, arrays.count), arrays.data.data.ptr)
                copies.append(Span(Operation.COPY, arrays.count, sources, sizes, block.addresses))
            else:
                _lay_out(staging[offset : offset + block.nbytes], block, room)
        if not backend.reads_host_memory and len(copies) < len(staged):
            stream.upload(memory.address, staging)
        if copies:
            self._kept.append(table := Table())
            table.run_once(copies, backend, stream)

    def _share(
        self,
        block: Block,
        blob: Blob,
        backend: Backend,
        stream: Stream,
        shared: SharedArrays,
        isolated: bool,
    ) -> None:
        address = blob.view.ctypes.data
        in_place = backend.reads_host_memory and blob.read_only and not address % ALIGNMENT
        if in_place and not (isolated or backend.sanitizing):  # A suspect's write must be named.
            block.address, block.protected = address, True
            return
        memory, block.checksum = shared.get(blob, stream)
        block.address, block.nbytes = memory.address, aligned(len(blob) + ALIGNMENT)
        self._kept.append(memory)


def _sizes(arrays: Arrays) -> Any:
    return arrays.nbytes // arrays.count if arrays.kinds is None else arrays.sizes


def _lay_out(target: Array, block: Block, room: Any) -> None:
    arrays, data = block.arrays, host_bytes(block.arrays.data)
    count, sizes = arrays.count, _sizes(arrays)
    if count == 1 or (isinstance(sizes, int) and sizes == room):
        target[: len(data)] = data
    elif isinstance(sizes, int):
        target[: count * room].reshape(count, room)[:, :sizes] = data.reshape(count, sizes)
    elif len(data) <= 128 * count:
        target[ranges(series.number(block.starts), sizes)] = data
    else:
        source = 0
        for start, size in zip(series.number(block.starts).tolist(), sizes.tolist(), strict=True):
            target[start : start + size] = data[source : source + size]
            source += size
