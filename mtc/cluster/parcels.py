"""Orders and events as bytes. What many orders share goes to a node once.

The driver alone decides what a node keeps. Parcels arrive in order, so its record is exact, and a
node never has to ask for anything.
"""

from __future__ import annotations

import collections
import io
import pickle
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from mtc.cluster.notes import Frames
from mtc.cluster.sources import Copies, Source, Sources
from mtc.model.atoms import ATOMS
from mtc.model.batch import Constant
from mtc.model.blobs import BLOB_BYTES, Blob
from mtc.model.messages import Order, PoolEvent
from mtc.model.task import Function, Task

_PIECE_BYTES = 2048  # Smaller code and constants are not worth keeping.
_PIECES_BUDGET = 64 << 20


class _Manifest(NamedTuple):
    blobs: list[str]  # The keys of the parcel's last frames.
    pieces: dict[str, bytes]  # Pickles of code and constants that are too small to be blobs.
    sources: list[Source]
    forget: list[str]


class _Shelf:
    """What a node holds, least recently used first."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._total = 0
        self._sizes: collections.OrderedDict[str, int] = collections.OrderedDict()
        self._in_use: set[str] = set()

    def use(self, key: str, nbytes: int) -> bool:
        """Returns whether it has to be sent."""
        self._in_use.add(key)
        if key in self._sizes:
            self._sizes.move_to_end(key)
            return False
        self._sizes[key] = nbytes
        self._total += nbytes
        return True

    def tidy(self, dead: Sequence[str] = ()) -> list[str]:
        """End a parcel. Returns the keys to forget, which are never those that it uses."""
        dropped = [key for key in set(dead) - self._in_use if key in self._sizes]
        self._total -= sum(map(self._sizes.pop, dropped))
        while self._total > self._budget and next(iter(self._sizes)) not in self._in_use:
            key, nbytes = self._sizes.popitem(last=False)
            self._total -= nbytes
            dropped.append(key)
        self._in_use.clear()
        return dropped


def _on_node(*arguments: Any) -> Any:
    """Stands in a pickle for `Unpacker._rebuild`."""
    raise pickle.UnpicklingError("a parcel of orders needs an Unpacker")


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, reduce: Callable[[Any], Any]) -> None:
        self.reducer_override = reduce  # type: ignore[method-assign]
        super().__init__(file, 5)


class Packer:
    """The driver's end, for one node."""

    def __init__(self, blob_budget: int, sources: Sources) -> None:
        self._blobs = _Shelf(blob_budget)
        self._pieces = _Shelf(_PIECES_BUDGET)
        self._sources = sources
        self._sources_sent = 0
        self._new_blobs: list[Blob] = []
        self._new_pieces: dict[str, bytes] = {}
        self._owners: dict[str, weakref.ref[Any]] = {}
        self.freed: collections.deque[str] = collections.deque()  # Blobs that the driver dropped.

    def pack(self, orders: list[Order]) -> tuple[Frames, list[Blob]]:
        """A parcel, and the blobs whose bytes must follow it."""
        body = self._dump(orders, self._reduce)
        freed = [self.freed.popleft() for _ in range(len(self.freed))]
        forget = self._blobs.tidy(freed)
        for key in forget:
            del self._owners[key]
        blobs, self._new_blobs = self._new_blobs, []
        pieces, self._new_pieces = self._new_pieces, {}
        sources = self._sources.found[self._sources_sent :]
        self._sources_sent += len(sources)
        manifest = _Manifest([b.key for b in blobs], pieces, sources, forget + self._pieces.tidy())
        return [pickle.dumps(manifest, 5), body], blobs

    @staticmethod
    def _dump(value: Any, reduce: Callable[[Any], Any]) -> bytes:
        file = io.BytesIO()
        _Pickler(file, reduce).dump(value)
        return file.getvalue()

    def _reduce(self, value: Any) -> Any:
        kind = type(value)
        if kind is Task or (kind is Constant and not _is_small(value.value)):
            data = self._dump(value, self._reduce_within)
            if len(data) < _PIECE_BYTES:
                return _on_node, ("pickle", data)
            key = xxhash.xxh3_128_hexdigest(data)
            if self._pieces.use(key, len(data)):
                self._new_pieces[key] = data
            return _on_node, ("piece", key)
        return self._reduce_within(value)

    def _reduce_within(self, value: Any) -> Any:
        kind = type(value)
        if kind is Blob and len(value) >= BLOB_BYTES:
            if self._blobs.use(value.key, len(value)):
                self._new_blobs.append(value)
            self._watch(value)
            return _on_node, ("blob", value.key)
        if kind is Function:
            self._sources.look_in(value.path)
            return _on_node, ("function", tuple(value))
        return NotImplemented

    def _watch(self, blob: Blob) -> None:
        # Slices come and go, so watch the memory that they are cut from.
        base, key, freed = blob.view.base, blob.key, self.freed
        owner = base if isinstance(base, np.ndarray) else blob.view
        self._owners[key] = weakref.ref(owner, lambda _: freed.append(key))


def _is_small(value: Any) -> bool:
    return len(value) < _PIECE_BYTES if isinstance(value, str | bytes) else type(value) in ATOMS


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: Any, rebuild: Callable[[str, Any], Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._rebuild = rebuild

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _on_node.__name__):
            return self._rebuild
        return super().find_class(module, name)


class Unpacker:
    """A node's end."""

    def __init__(self) -> None:
        self.kept: dict[str, Any] = {}
        self.copies = Copies()

    def unpack(self, frames: Frames) -> list[Order]:
        manifest: _Manifest = pickle.loads(frames[0])
        for key in manifest.forget:
            del self.kept[key]
        self.kept.update(manifest.pieces)
        for key, data in zip(manifest.blobs, frames[2:], strict=True):
            self.kept[key] = Blob.of(data, key)
        for source in manifest.sources:
            self.copies.add(source)
        return self._rebuild("pickle", frames[1])

    def _rebuild(self, what: str, argument: Any) -> Any:
        if what == "blob":
            return self.kept[argument]
        if what == "function":
            function = Function(*argument)
            return function._replace(path=self.copies.ahead_of(function.path))
        data = self.kept[argument] if what == "piece" else argument
        return _Unpickler(data, self._rebuild).load()


def pack_events(events: list[PoolEvent]) -> Frames:
    large: Frames = []

    def stays_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < BLOB_BYTES:
            return True
        large.append(buffer.raw())
        return False

    return [pickle.dumps(events, 5, buffer_callback=stays_inline), *large]


def unpack_events(frames: Frames) -> list[PoolEvent]:
    return pickle.loads(frames[0], buffers=frames[1:])
