"""Brings a leg's input arrays and scalar columns to the device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mtc.devices.backend import Backend, Stream
from mtc.model.arrays import Arrays, host_bytes, on_device
from mtc.model.blobs import BLOB_BYTES, Blob
from mtc.model.copying import copy_all
from mtc.model.indexing import Array, ranges
from mtc.node.kernels import series
from mtc.node.kernels.residents import SharedArrays
from mtc.node.kernels.series import Series
from mtc.node.kernels.table import ALIGNMENT, Operation, Span, Table, aligned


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
        self.large_bytes = 0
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
        blobs = [block.blob for block in self.blocks]
        self.large_bytes = sum(map(len, filter(None, blobs)))
        passing = (
            shared.passing(list(filter(None, blobs))) if self.large_bytes and not in_place else ()
        )
        for block, blob in zip(self.blocks, blobs, strict=True):
            if blob is None or blob.key in passing:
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
                continue
            offset = block.address - self._memory.address
            target = self._staging[offset : offset + block.nbytes]
            if arrays.kinds is None:
                on_host.append(_rows_to_copy(target, block))
            else:
                _copy_ragged(target, block)
        copy_all(on_host)
        if not backend.reads_host_memory and len(copies) < len(self._staged):
            stream.upload(self._memory.address, self._staging)
        if copies:
            self._kept.append(table := Table())
            table.run_once(copies, backend, stream)


def _sizes(arrays: Arrays) -> Any:
    return arrays.nbytes // arrays.count if arrays.kinds is None else arrays.sizes


def _rows_to_copy(target: Array, block: Block) -> tuple[Array, Array]:
    data, count, size = host_bytes(block.arrays.data), block.arrays.count, _sizes(block.arrays)
    if count == 1 or size == block.room:
        return target[: len(data)], data
    return target[: count * block.room].reshape(count, block.room)[:, :size], data.reshape(
        count, size
    )


def _copy_ragged(target: Array, block: Block) -> None:
    data, sizes, starts = (
        host_bytes(block.arrays.data),
        block.arrays.sizes,
        series.number(block.starts),
    )
    if len(data) <= 128 * len(sizes):
        target[ranges(starts, sizes)] = data
        return
    source, targets, sources = 0, target.data, data.data
    for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
        targets[start : start + size] = sources[source : source + size]
        source += size
