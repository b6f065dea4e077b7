"""Large byte strings that the processes of one machine share without copying.

A blob lives in an anonymous file, so it vanishes with its last user, however that ends, and does
not count against the size of /dev/shm. Where such files are missing or too many are open, it is
ordinary memory and travels inside messages.
"""

from __future__ import annotations

import mmap
import os
import pickle
import resource
import weakref
from typing import Any

import numpy as np

from mtc.model.indexing import Array

BLOB_BYTES = 1 << 19  # Smaller data is cheaper to send than to map.
_MOST_MAPPINGS = 1 << 14  # Linux allows a process 65,530.

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def _can_map() -> bool:
    # A file costs two descriptors, and most of them belong to the user's script.
    return len(_mappings) < min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8, _MOST_MAPPINGS)


def is_private_mapping(buffer: Any) -> bool:
    """Whether writable memory came from `Blob.private`."""
    return any(mapping is getattr(buffer, "obj", buffer) for mapping in _mappings)


class _File:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    def map(self, start: int, nbytes: int, access: int) -> Array:
        lead = start % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(self.descriptor, lead + nbytes, access=access, offset=start - lead)
        _mappings.add(mapping)
        return np.frombuffer(mapping, np.uint8)[lead:]


class Blob:
    """Immutable bytes. Two blobs with one `key` have the same contents, on any machine."""

    def __init__(self, key: str, view: Array, file: _File | None = None, start: int = 0) -> None:
        self.key = key
        self.view = view
        self._file = file
        self._start = start

    @classmethod
    def of(cls, data: Any, key: str | None = None) -> Blob:
        """A copy of the contiguous bytes in `data`."""
        source = np.frombuffer(data, np.uint8)
        key = key or os.urandom(12).hex()
        if not (hasattr(os, "memfd_create") and len(source) and _can_map()):
            return cls(key, source.copy())
        file = _File(os.memfd_create("mtc"))
        with open(file.descriptor, "wb", closefd=False) as stream:
            stream.write(source.data)
        return cls(key, file.map(0, len(source), mmap.ACCESS_READ), file)

    def __len__(self) -> int:
        return len(self.view)

    def __getitem__(self, part: slice) -> Blob:
        start, stop, _ = part.indices(len(self))
        if stop - start == len(self):
            return self
        return Blob(f"{self.key}[{start}:{stop}]", self.view[part], self._file, self._start + start)

    @property
    def read_only(self) -> bool:
        """Whether the operating system stops a write through `view`."""
        return self._file is not None

    def private(self) -> Array:
        """The bytes as an array that may be changed. Pages are copied when first written."""
        if self._file and len(self) >= BLOB_BYTES and _can_map():
            return self._file.map(self._start, len(self), mmap.ACCESS_COPY)
        return self.view.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return Blob.of, (pickle.PickleBuffer(self.view.data), self.key)

    def lend(self) -> tuple[Any, ...]:
        """A reduction for another process on this machine, valid while this blob lives."""
        if self._file is None or len(self) < BLOB_BYTES:
            return self.__reduce__()
        path = f"/proc/{os.getpid()}/fd/{self._file.descriptor}"
        return _borrow, (self.key, path, self._start, len(self))


def _borrow(key: str, path: str, start: int, nbytes: int) -> Blob:
    room = _can_map()
    file = _File(os.open(path, os.O_RDONLY))
    view = file.map(start, nbytes, mmap.ACCESS_READ)
    return Blob(key, view, file, start) if room else Blob(key, view.copy())


def freeze(data: Array) -> bytes | Blob:
    """A copy of contiguous bytes that nothing can change."""
    return Blob.of(data) if data.nbytes >= BLOB_BYTES else data.tobytes()


def same_bytes(one: Array, other: Array) -> bool:
    """Compare two byte arrays in pieces that stay in cache, stopping at the first difference."""
    if len(one) != len(other):
        return False
    step = 1 << 16
    pieces = (slice(start, start + step) for start in range(0, len(one), step))
    return all(one[piece].tobytes() == other[piece].tobytes() for piece in pieces)
