"""Arrays indexed by ever-rising numbers, whose memory follows the entries still in use."""

from __future__ import annotations

import mmap
import os
import sys
from typing import ClassVar

import numpy as np

from mtc.model.indexing import Rows

_PAGE_BITS = mmap.PAGESIZE.bit_length() - 1
_PAGE = 1 << _PAGE_BITS
_MANY = 1 << 19
_HUGE_PAGES = os.path.exists("/sys/kernel/mm/transparent_hugepage")
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


class Pages:
    """Columns that start as zeros. Once every entry of a page is retired, it is given back.

    This lets a call's id be its index for ever, with no table of free rows and no compaction.
    """

    COLUMNS: ClassVar[dict[str, type]]

    def __init__(self) -> None:
        self._maps: dict[str, mmap.mmap] = {}
        self._retired = np.zeros(0, np.int64)
        self._used = 0
        self._grow(1 << 22)

    def reserve(self, count: int) -> None:
        if count > len(self._retired) * _PAGE:
            self._grow(4 * count)
        if count - self._used >= _MANY and _HUGE_PAGES:
            # Faulting small pages in would be most of what a large map costs here.
            self._advise(mmap.MADV_HUGEPAGE, self._used & -_PAGE, count)
        self._used = max(self._used, count)

    def retire(self, rows: Rows) -> None:
        """Each index may be retired once, and must not be written afterwards."""
        if isinstance(rows, slice):
            first, last = rows.start >> _PAGE_BITS, (rows.stop - 1) >> _PAGE_BITS
            if first == last and self._retired.item(first) + rows.stop - rows.start < _PAGE:
                self._retired[first] += rows.stop - rows.start
                return
            counts = np.full(last + 1 - first, _PAGE)
            counts[0] -= rows.start % _PAGE
            counts[-1] -= -rows.stop % _PAGE
        elif len(rows):
            pages = rows >> _PAGE_BITS
            first = int(pages.min())
            counts = np.bincount(pages - first)
        else:
            return
        retired = self._retired[first : first + len(counts)]
        retired += counts
        full = (retired == _PAGE) & (counts > 0)
        for start, stop in _runs(full, first) if np.count_nonzero(full) else ():
            self._advise(mmap.MADV_DONTNEED, start, stop)

    def _advise(self, advice: int, start: int, stop: int) -> None:
        for name, memory in self._maps.items():
            size = getattr(self, name).itemsize
            memory.madvise(advice, start * size, (stop - start) * size)

    def _grow(self, capacity: int) -> None:
        pages = -(-capacity // _PAGE)
        live = _runs(self._retired[: -(-self._used // _PAGE)] < _PAGE, 0)
        for name, dtype in self.COLUMNS.items():
            nbytes = pages * _PAGE * np.dtype(dtype).itemsize
            memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANON | _NO_RESERVE)
            column: np.ndarray = np.frombuffer(memory, dtype)
            for start, stop in live:
                column[start:stop] = getattr(self, name)[start:stop]
            self._maps[name] = memory
            setattr(self, name, column)
        self._retired = np.append(self._retired, np.zeros(pages - len(self._retired), np.int64))


def _runs(chosen: np.ndarray, first_page: int) -> list[list[int]]:
    """The start and stop index of each run of chosen pages."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    return ((edges + first_page) * _PAGE).reshape(-1, 2).tolist()
