"""Large byte strings that the processes of one machine share without copying.

A blob lives in a segment, an anonymous file, so it vanishes with its last user, however that ends,
and does not count against the size of /dev/shm. Where such files are missing or too many are
open, it is ordinary memory and travels inside messages.
"""

from __future__ import annotations

import mmap
import os
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from mtc.model import segments
from mtc.model.indexing import Array

BLOB_BYTES = 1 << 19  # Smaller data is cheaper to send than to map.


class Blob:
    """Immutable bytes. Two blobs with one `key` have the same contents, on any machine."""

    def __init__(
        self, key: str, view: Array, lease: segments.Lease | None = None, start: int = 0
    ) -> None:
        self.key = key
        self.view = view
        self._lease = lease
        self._start = start

    @classmethod
    def of(cls, data: Any, key: str | None = None) -> Blob:
        """A copy of the contiguous bytes in `data`."""
        return cls.joining([np.frombuffer(data, np.uint8).data], key)

    @classmethod
    def joining(cls, pieces: Sequence[bytes | memoryview], key: str | None = None) -> Blob:
        key, nbytes = key or os.urandom(12).hex(), sum(map(len, pieces))
        if not (nbytes and segments.can_map()):
            return cls(key, np.frombuffer(bytearray().join(pieces), np.uint8))
        lease = segments.store(pieces, nbytes)
        return cls(key, lease.map(0, nbytes, mmap.ACCESS_READ), lease)

    def __len__(self) -> int:
        return len(self.view)

    def __getitem__(self, part: slice) -> Blob:
        start, stop, _ = part.indices(len(self))
        if stop - start == len(self):
            return self
        return Blob(
            f"{self.key}[{start}:{stop}]", self.view[part], self._lease, self._start + start
        )

    @property
    def read_only(self) -> bool:
        """Whether the operating system stops a write through `view`."""
        return self._lease is not None

    def private(self) -> Array:
        """The bytes as an array that may be changed. Pages are copied when first written."""
        if self._lease and len(self) >= BLOB_BYTES and segments.can_map():
            return self._lease.map(self._start, len(self), mmap.ACCESS_COPY)
        return self.view.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return Blob.of if len(self) >= BLOB_BYTES else _small, (
            pickle.PickleBuffer(self.view.data),
            self.key,
        )

    def lend(self) -> tuple[Any, ...]:
        """A reduction for another process on this machine, valid while this blob lives."""
        if self._lease is None or len(self) < BLOB_BYTES:
            return self.__reduce__()
        return _borrow, (self.key, self._lease.path, self._start, len(self))


def _small(data: Any, key: str) -> Blob:
    return Blob(key, np.frombuffer(data, np.uint8).copy())


def _borrow(key: str, path: str, start: int, nbytes: int) -> Blob:
    room, lease = segments.can_map(), segments.Lease(path)
    view = lease.map(start, nbytes, mmap.ACCESS_READ)
    return Blob(key, view, lease, start) if room else Blob(key, view.copy())


def freeze(data: Array) -> bytes | Blob:
    """A copy of contiguous bytes that nothing can change."""
    return Blob.of(data) if data.nbytes >= BLOB_BYTES else data.tobytes()
