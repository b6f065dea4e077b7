"""The outcomes of calls, each kept while a future or a consumer needs it.

Only the engine's thread writes. Any thread may read the outcome of a call that it holds.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mtc.model.indexing import (
    NO_IDS,
    Array,
    Ints,
    Mask,
    Rows,
    as_slice,
    distinct,
    few_runs,
    groups,
    indices,
    nonzero,
    run_of,
    union,
)
from mtc.model.values import Failure, Values
from mtc.scheduler.pages import Pages

_SLOT_BITS = 32
_SLOT_MASK = (1 << _SLOT_BITS) - 1
_VALUELESS = 1  # Committed, but the value stayed on the device because nobody needs it.
_ONE = np.int32(1)  # With any other type, `ufunc.at` takes its slow path.
_TIDIED_AT_ONCE = 1 << 18
_WORTH_SHRINKING = 1 << 12


@dataclass(slots=True)
class _Chunk:
    values: Any  # `Values`, or a list of failures.
    ids: Rows
    count: int
    live: int
    nbytes: int


class Store(Pages):
    COLUMNS: ClassVar = {"where": np.int64, "holds": np.int32, "consumed": np.bool_}
    where: Array  # 0 until settled; then chunk and slot, negated for a failure.
    holds: Array  # Unsettled consumers, less one once the future is dropped.
    consumed: Array

    def __init__(self) -> None:
        super().__init__()
        self._chunks: dict[int, _Chunk] = {}
        self._numbers = itertools.count(1)
        self._unneeded: list[Ints] = []
        self._dropped: collections.deque[Ints] = collections.deque()
        self._any_failed = False
        self.nbytes = 0
        self._moves = 0  # Odd while a chunk is moving, so that readers know to look again.

    def find(self, call: int) -> tuple[Values | Failure, int] | None:
        """A call's values and its row in them, or None if it isn't settled."""
        while True:
            where = self.where.item(call) if call < len(self.where) else 0
            if not where:
                return None
            assert where != _VALUELESS, "only a call whose future is held can be read"
            if chunk := self._chunks.get(abs(where) >> _SLOT_BITS):  # Else it has just moved.
                if where > 0:
                    return chunk.values, where & _SLOT_MASK
                return chunk.values[-where & _SLOT_MASK], 0

    def settled(self, ids: Ints) -> Mask:
        where = self.where
        if len(ids) and ids.max() >= len(where):
            return (ids < len(where)) & (where[np.minimum(ids, len(where) - 1)] != 0)
        return where[ids] != 0

    def failures(self, ids: Rows) -> dict[int, Failure]:
        """The failed ones among settled calls, by position."""
        if not self._any_failed:
            return {}
        where = self.where[ids]
        if not len(failed := nonzero(where < 0)):
            return {}
        return {
            row: self._chunks[place >> _SLOT_BITS].values[place & _SLOT_MASK]
            for row, place in zip(failed.tolist(), (-where[failed]).tolist(), strict=True)
        }

    def resolve(self, ids: Rows, outputs: int | Ints) -> list[tuple[Rows, Values]]:
        """Like `gather`, with one output of each call (0 for all of them)."""
        if isinstance(outputs, int):
            return [(rows, values.select(outputs)) for rows, values in self.gather(ids)]
        assert not isinstance(ids, slice)
        positions = np.arange(len(ids))
        return [
            (run_of(positions[some][rows]), values)
            for output, some in groups(outputs)
            for rows, values in self.resolve(ids[some], output)
        ]

    def gather(self, ids: Rows) -> list[tuple[Rows, Values]]:
        """The values of committed calls, in pieces, with the positions that each piece fills."""
        while True:
            moves = self._moves
            with contextlib.suppress(KeyError):
                pieces = self._runs(ids) if isinstance(ids, slice) else None
                pieces = pieces or list(self._pieces(self.where[ids]))
                if moves == self._moves and not moves % 2:
                    return pieces
            assert moves != self._moves or moves % 2, "only held, committed calls can be read"

    def _runs(self, ids: slice) -> list[tuple[Rows, Values]] | None:
        """Without a look at each call, if every chunk holds consecutive ones."""
        pieces: list[tuple[Rows, Values]] = []
        done, count = 0, ids.stop - ids.start
        while done < count:
            number, slot = divmod(self.where.item(ids.start + done), 1 << _SLOT_BITS)
            if not isinstance((chunk := self._chunks[number]).ids, slice):
                return None
            taken = min(chunk.count - slot, count - done)
            pieces.append((slice(done, done + taken), chunk.values[slot : slot + taken]))
            done += taken
        return pieces

    def _pieces(self, where: Ints) -> Iterator[tuple[Rows, Values]]:
        if len(where) and (runs := few_runs(where[1:] - where[:-1] != 1)):
            for rows in runs:
                number, slot = divmod(where.item(rows.start), 1 << _SLOT_BITS)
                yield rows, self._chunks[number].values[slot : slot + rows.stop - rows.start]
            return
        for number, some in groups(where >> _SLOT_BITS):
            slots = where[some] & _SLOT_MASK
            yield some, self._chunks[number].values[as_slice(slots)]

    def put(self, ids: Ints, values: Values | list[Failure] | None) -> None:
        rows = as_slice(ids)
        if values is None:
            self.where[rows] = _VALUELESS
            return
        number = next(self._numbers)
        nbytes = 0 if isinstance(values, list) else values.nbytes + ids.nbytes
        self._chunks[number] = _Chunk(values, rows, len(ids), len(ids), nbytes)
        self.nbytes += nbytes
        self._any_failed |= isinstance(values, list) and bool(values)
        first, sign = number << _SLOT_BITS, -1 if isinstance(values, list) else 1
        self.where[rows] = np.arange(sign * first, sign * (first + len(ids)), sign)

    def hold(self, producers: Ints) -> None:
        np.add.at(self.holds, producers, _ONE)
        self.consumed[producers] = True

    def drop(self, rising: Ints) -> None:
        """These calls' futures are gone."""
        if len(rising) and self.where.item(rising.item(-1)):
            # Most likely all are done, so no bundle would differ.
            starts = range(0, len(rising), _TIDIED_AT_ONCE)
            self._dropped += [rising[start : start + _TIDIED_AT_ONCE] for start in starts]
        else:
            self._drop_now(rising)

    def _drop_now(self, rising: Ints) -> None:
        self.holds[run_of(rising)] -= 1
        self._note_unneeded(rising)

    def release(self, held: Ints, settled: Ints = NO_IDS) -> None:
        """Take one hold off each of `held`, as their consumers, `settled`, have an outcome."""
        if len(held):
            np.subtract.at(self.holds, held, _ONE)
            settled = distinct(np.concatenate([held, settled]))
        self._note_unneeded(settled)

    def _note_unneeded(self, rising: Ints) -> None:
        rows = run_of(rising)
        unneeded = self.holds[rows] < 0
        if np.count_nonzero(unneeded):
            unneeded &= self.where[rows] != 0
            if count := np.count_nonzero(unneeded):
                self._unneeded.append(rising if count == len(rising) else rising[unneeded])

    @property
    def untidy(self) -> bool:
        """A large map is freed over several steps, so that devices aren't kept waiting."""
        return bool(self._dropped)

    def tidy(self) -> None:
        """Free the outcomes that nothing needs. No order waits for this, so it comes after them."""
        if self._dropped:
            self._drop_now(self._dropped.popleft())
        if not self._unneeded:
            return
        every, self._unneeded = run_of(union(self._unneeded)), []
        numbers = np.abs(self.where[every])
        numbers >>= _SLOT_BITS
        self.where[every] = _VALUELESS
        for number, rows in groups(numbers):
            if chunk := self._chunks.get(number):
                chunk.live -= len(numbers[rows])
                if not chunk.live:
                    self.nbytes -= self._chunks.pop(number).nbytes
                elif 2 * chunk.live <= chunk.count:
                    self._shrink(number, chunk)
        self.retire(every)

    def _shrink(self, number: int, chunk: _Chunk) -> None:
        """Move the survivors out, so that one held future can't keep a whole bundle alive."""
        if chunk.nbytes >= _WORTH_SHRINKING:
            slots = nonzero(self.where[chunk.ids] >> _SLOT_BITS == number)
            survivors = chunk.values[slots].detached()
            self._moves += 1
            self.put(indices(chunk.ids)[slots], survivors)
            self.nbytes -= self._chunks.pop(number).nbytes
            self._moves += 1
