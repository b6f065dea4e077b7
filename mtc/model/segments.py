"""Anonymous files in memory, which are filled again once no process reads them.

Fresh pages must be zeroed first and freed afterwards, which takes several times as long as filling
them. Each reader holds a shared lock. The system keeps it while any mapping lives, in a forked
child too, and drops it when the reader dies. So a segment that can be locked alone is free.
"""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import resource
import tempfile
import time
import weakref
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from mtc.model.copying import copy_all
from mtc.model.indexing import Array

_MOST_MAPPINGS = 1 << 14  # Linux allows a process 65,530.
_SPARE_SECONDS = 2.0  # After this long, a spare's memory goes back to the system.
_MOST_SPARES = 256
_MOST_TRIES = 8
_WRITE_BYTES = 1 << 18

_library = ctypes.CDLL(None, use_errno=True)
_memfd_create = getattr(_library, "memfd_create", None)  # Conda's Python lacks it in `os`.
_CLOSE_ON_EXEC = 1
_mprotect = _library.mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def can_map() -> bool:
    # A mapping costs up to three descriptors, and most of them belong to the user's script.
    most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8, _MOST_MAPPINGS)
    return _memfd_create is not None and len(_mappings) + len(spares) < most


def anonymous_file() -> IO[bytes]:
    """An empty file with no name, in memory where the system has such files."""
    if _memfd_create is None:
        return tempfile.TemporaryFile(buffering=0)
    return open(_file_in_memory(), "r+b", 0)


def _file_in_memory() -> int:
    assert _memfd_create is not None
    if (descriptor := _memfd_create(b"mtc", _CLOSE_ON_EXEC)) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return int(descriptor)


def is_mapping(buffer: Any) -> bool:
    """Whether memory came from `Lease.map`."""
    mapping = getattr(buffer, "obj", buffer)
    return type(mapping) is mmap.mmap and mapping in _mappings


def _guard(memory: Array, access: int) -> None:
    if spares.guarded and _mprotect(memory.ctypes.data, len(memory), access):
        raise OSError(ctypes.get_errno(), "mprotect failed")


class _File:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    @property
    def path(self) -> str:
        """Any process on this machine can open it there, while this object lives."""
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"


class Lease(_File):
    """A segment's contents stay as they are while this, or any mapping made from it, lives."""

    def __init__(self, path: str) -> None:
        super().__init__(os.open(path, os.O_RDONLY))
        fcntl.flock(self._descriptor, fcntl.LOCK_SH)

    def map(self, start: int, nbytes: int, access: int) -> Array:
        lead = start % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(self._descriptor, lead + nbytes, access=access, offset=start - lead)
        _mappings.add(mapping)
        return np.frombuffer(mapping, np.uint8)[lead:]


class _Segment(_File):
    def __init__(self) -> None:
        super().__init__(_file_in_memory())
        self.nbytes = 0
        self._mapping: mmap.mmap | None = None

    def is_free(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        return True

    def fill(self, pieces: Sequence[Any], nbytes: int) -> None:
        before, self.nbytes = self.nbytes, nbytes
        if len(pieces) == 1 and 2 * before > nbytes:
            target = self._mapped()
            _guard(target, mmap.PROT_READ | mmap.PROT_WRITE)
            copy_all([(target, np.frombuffer(pieces[0], np.uint8))])
            _guard(target, mmap.PROT_READ)
            return
        # Writing makes new pages for less than faults do.
        with open(self._descriptor, "r+b", _WRITE_BYTES, closefd=False) as stream:
            stream.seek(0)
            stream.writelines(pieces)
            stream.truncate()

    def _mapped(self) -> Array:
        os.ftruncate(self._descriptor, self.nbytes)
        if self._mapping is None:
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            _mappings.add(mapping := mmap.mmap(self._descriptor, self.nbytes, flags))
            self._mapping = mapping
        elif len(self._mapping) != self.nbytes:
            self._mapping.resize(self.nbytes)
        return np.frombuffer(self._mapping, np.uint8)


class Spares:
    """Segments that this process has filled and let go of. Any thread or finaliser may use it."""

    def __init__(self) -> None:
        self._since: dict[_Segment, float] = {}
        self._keepers: set[object] = set()
        # Where kernels run in this process, a stray write must not reach a result that has left it.
        self.guarded = False

    def __len__(self) -> int:
        return len(self._since)

    def keep(self, keeper: object) -> None:
        """Spares are kept only while there is a keeper, who calls `expire` now and then."""
        self._keepers.add(keeper)

    def stop_keeping(self, keeper: object) -> None:
        self._keepers.discard(keeper)
        if not self._keepers:
            self._since.clear()

    def expire(self) -> None:
        if self._since:
            oldest = time.monotonic() - _SPARE_SECONDS
            for segment, since in self._since.copy().items():
                if since < oldest:
                    self._since.pop(segment, None)

    def add(self, segment: _Segment, owner: int) -> None:
        # A forked child must not fill its parent's.
        if self._keepers and len(self._since) < _MOST_SPARES and owner == os.getpid():
            self._since[segment] = time.monotonic()

    def take(self, nbytes: int) -> _Segment | None:
        """A free one near that size. Any size will do, so that few lie unused beside new ones."""
        nearest = sorted(self._since.copy(), key=lambda segment: abs(segment.nbytes - nbytes))
        for segment in nearest[:_MOST_TRIES]:
            if (since := self._since.pop(segment, None)) is not None:
                if segment.is_free():
                    return segment
                self._since[segment] = since
        return None

    def forget(self) -> None:
        self._since.clear()
        self._keepers.clear()


spares = Spares()
os.register_at_fork(after_in_child=spares.forget)


def store(pieces: Sequence[Any], nbytes: int) -> Lease:
    """A copy of some contiguous buffers, end to end."""
    segment = spares.take(nbytes) or _Segment()
    segment.fill(pieces, nbytes)
    lease = Lease(segment.path)
    if not segment.is_free():  # Else locks mean nothing in this sandbox.
        weakref.finalize(lease, spares.add, segment, os.getpid()).atexit = False
    return lease
