"""Copies and compares large arrays. One core reaches a fraction of the memory's bandwidth."""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
from collections.abc import Sequence

from mtc.model.indexing import Array


def allowed_cores() -> int:
    """Within this process's affinity mask."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


_PIECE_BYTES = 1 << 21  # Takes longer to copy than a thread takes to start.
_MOST_THREADS = min(allowed_cores(), 8)

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t


def copy_all(pairs: Sequence[tuple[Array, Array]]) -> None:
    """`target[...] = source` for each pair. The two have one shape, with at least one axis."""
    thread_count = min(sum([target.nbytes for target, _ in pairs]) // _PIECE_BYTES, _MOST_THREADS)
    pieces = iter(pairs if thread_count < 2 else [p for pair in pairs for p in _cut(*pair)])

    errors: list[Exception] = []

    def work() -> None:
        try:
            for target, source in pieces:
                target[...] = source
        except Exception as error:
            errors.append(error)

    helpers = []
    for _ in range(thread_count - 1):
        with contextlib.suppress(RuntimeError):  # No thread can start while Python exits.
            (helper := threading.Thread(target=work, name="mtc-copy")).start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]


def _cut(target: Array, source: Array) -> list[tuple[Array, Array]]:
    if target.flags.c_contiguous and source.flags.c_contiguous:
        target, source = target.reshape(-1), source.reshape(-1)
    step = max(len(target) * _PIECE_BYTES // max(target.nbytes, 1), 1)
    return [(target[at : at + step], source[at : at + step]) for at in range(0, len(target), step)]


def same_bytes(one: Array, other: Array) -> bool:
    """Compare two contiguous byte arrays, stopping at the first difference."""
    return len(one) == len(other) and not _memcmp(one.ctypes.data, other.ctypes.data, len(one))
