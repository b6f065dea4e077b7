"""The thread that writes records, so that the engine waits for no disk."""

from __future__ import annotations

import collections
import threading
from collections.abc import Iterator

from mtc.engine.journal.database import PIECE_BYTES, Database
from mtc.engine.journal.records import Record, encode, merge
from mtc.model.errors import JournalError

_PAUSE_SECONDS = 0.25  # Between transactions, while there is little to write.
_MERGED_BYTES = 1 << 22
_LARGE_BYTES = 1 << 24  # A larger record may be spread over several transactions.
_TRANSACTION_BYTES = 1 << 26  # Of large values. Small ones never wait behind more.
_MOST_QUEUED_BYTES = 1 << 28


class Writer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._changed = threading.Condition()
        self._queue: list[tuple[Record, int]] = []
        self._queued = self._unwritten = 0  # Bytes in the queue; and with those being written.
        self._large: collections.deque[tuple[Iterator[bool], int]] = collections.deque()
        self._closing = False
        self._error: JournalError | None = None
        self._thread = threading.Thread(target=self._run, name="mtc-journal", daemon=True)
        self._thread.start()

    def put(self, record: Record) -> None:
        """Waits if the disk is far behind. Raises if an earlier record couldn't be written."""
        nbytes = record.nbytes
        with self._changed:
            large = nbytes > _LARGE_BYTES
            self._changed.wait_for(lambda: self._error or self._has_room(large))
            if self._error:
                raise self._error
            self._queue.append((record, nbytes))
            self._queued += nbytes
            self._unwritten += nbytes
            if self._is_urgent():
                self._changed.notify_all()

    def _has_room(self, large: bool) -> bool:
        """One huge value on its way out doesn't hold up small ones."""
        ahead = self._unwritten if large else self._queued
        return ahead < _MOST_QUEUED_BYTES

    def _is_urgent(self) -> bool:
        return self._closing or self._unwritten >= _MERGED_BYTES

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()
        if self._error:
            raise self._error

    def _run(self) -> None:
        try:
            while not self._closing or self._unwritten:
                with self._changed:
                    self._changed.wait_for(self._is_urgent, _PAUSE_SECONDS)
                    queue, self._queue, self._queued = self._queue, [], 0
                written = self._write(queue) if queue or self._large else 0
                with self._changed:
                    self._unwritten -= written
                    self._changed.notify_all()
        except Exception as error:
            if not isinstance(error, JournalError):
                error = JournalError(f"The journal {self._database.path} failed: {error!r}")
            with self._changed:
                self._error = error
                self._queue.clear()
                self._large.clear()
                self._changed.notify_all()

    def _write(self, queue: list[tuple[Record, int]]) -> int:
        """One transaction. Returns the bytes of the records that it completed."""
        small: list[tuple[Iterator[bool], int]] = []
        for record, nbytes in _merged(queue):
            steps = self._database.writing(encode(record))
            (self._large if nbytes > _LARGE_BYTES else small).append((steps, nbytes))
        written, room = sum(nbytes for _, nbytes in small), _TRANSACTION_BYTES
        with self._database.transaction():
            for steps, _ in small:
                collections.deque(steps, 0)
            while self._large and room > 0:
                room -= PIECE_BYTES
                if not next(self._large[0][0], False):
                    written += self._large.popleft()[1]
        return written


def _merged(queue: list[tuple[Record, int]]) -> Iterator[tuple[Record, int]]:
    """Small records of one code become one, so that neither writing nor reading is by call."""
    groups: dict[tuple[bytes, bool], list[Record]] = collections.defaultdict(list)
    sizes: collections.Counter[tuple[bytes, bool]] = collections.Counter()
    for record, nbytes in queue:
        kind = record.code, record.verified
        if kind in groups and sizes[kind] + nbytes > _MERGED_BYTES:
            yield merge(groups.pop(kind)), sizes.pop(kind)
        groups[kind].append(record)
        sizes[kind] += nbytes
    for kind, records in groups.items():
        yield merge(records), sizes[kind]
