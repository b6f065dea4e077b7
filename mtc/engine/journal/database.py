"""The SQLite file."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from mtc.engine.journal.locking import lock
from mtc.engine.journal.records import Encoded
from mtc.model.errors import JournalError

FORMAT = 1
PIECE_BYTES = 1 << 20  # SQLite copies each value whole, which is quick while it stays in cache.
_PAGE_BYTES = 1 << 14  # SQLite makes a system call for each page.
_APPLICATION = int.from_bytes(b"mtcj")

_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
CREATE TABLE runs (id INTEGER PRIMARY KEY, started REAL NOT NULL);
CREATE TABLE records (
    id INTEGER PRIMARY KEY, run INTEGER NOT NULL, bytes INTEGER NOT NULL, checksum BLOB NOT NULL,
    code BLOB NOT NULL, verified INTEGER NOT NULL, calls BLOB NOT NULL, keys BLOB NOT NULL,
    layout TEXT NOT NULL
);
CREATE INDEX records_by_code ON records (code);
CREATE TABLE pieces (
    record INTEGER NOT NULL, start INTEGER NOT NULL, data BLOB NOT NULL, UNIQUE (record, start)
)
"""

_open: weakref.WeakSet[Database] = weakref.WeakSet()


class Listed(NamedTuple):
    """A record without its values."""

    number: int
    run: int
    nbytes: int
    verified: bool
    calls: bytes
    keys: bytes


class Database:
    """Any thread may use it. It holds the file's lock from opening to closing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        with self._explained("opened"), contextlib.ExitStack() as undo:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._locked = undo.enter_context(path.open("ab", buffering=0))
            lock(self._locked)
            # SQLite must not see that lock, or it would never roll back after a crash.
            self._connection = sqlite3.connect(
                f"{path.absolute().as_uri()}?vfs=unix-none",
                uri=True,
                isolation_level=None,
                check_same_thread=False,
            )
            undo.callback(self._connection.close)
            # Damaged text is for the checksum to find.
            self._connection.text_factory = lambda text: text.decode(errors="replace")
            self._connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")  # Of a new file.
            self._begin_run()
            undo.pop_all()
        _open.add(self)

    def _begin_run(self) -> None:
        execute = self._connection.execute
        with self.transaction("opened"):
            self._check_format()
            # A large value is written over several transactions, and its record comes last.
            execute("DELETE FROM pieces WHERE record NOT IN (SELECT id FROM records)")
            self.is_empty = not self._one("SELECT EXISTS (SELECT 1 FROM records)")
            self._last_number = self._one("SELECT coalesce(max(id), 0) FROM records")
            self.run = execute("INSERT INTO runs (started) VALUES (?)", [time.time()]).lastrowid

    def _one(self, query: str) -> int:
        return self._connection.execute(query).fetchone()[0]

    def _check_format(self) -> None:
        application, version = self._one("PRAGMA application_id"), self._one("PRAGMA user_version")
        if not (application or self._one("SELECT count(*) FROM sqlite_master")):
            for statement in _SCHEMA.split(";"):
                self._connection.execute(statement)
        elif application != _APPLICATION:
            raise JournalError(f"{self.path} is a database, but no journal. Choose another file.")
        elif version != FORMAT:
            raise JournalError(
                f"The journal {self.path} has format {version}, and this version of mtc reads "
                f"format {FORMAT}. Upgrade mtc, or choose another file."
            )

    @contextlib.contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            message = f"The journal {self.path} can't be {verb}: {error}. {_remedy(error)}"
            raise JournalError(message) from error

    @contextlib.contextmanager
    def transaction(self, verb: str = "written") -> Iterator[None]:
        with self._lock, self._explained(verb), self._connection:
            self._connection.execute("BEGIN EXCLUSIVE")
            yield

    def writing(self, encoded: Encoded) -> Iterator[bool]:
        """Add a record, a piece at each step. Each step needs a transaction."""
        execute = self._connection.execute
        self._last_number = number = self._last_number + 1
        checksum, start = _checksum(encoded), 0
        for piece in _pieces(encoded.parts):
            if start:
                yield True
            execute("INSERT INTO pieces VALUES (?, ?, ?)", (number, start, piece))
            checksum.update(piece)
            start += len(piece)
        row = number, self.run, start, checksum.digest(), *encoded[:-1]
        execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def earlier_records(self, code: bytes) -> list[Listed]:
        query = "SELECT id, run, bytes, verified, calls, keys FROM records WHERE code=? AND run<?"
        with self._lock, self._explained("read"):
            return list(map(Listed._make, self._connection.execute(query, (code, self.run))))

    def read(self, number: int) -> Encoded | None:
        """None if the record isn't as it was written."""
        with self._lock, self._explained("read"):
            execute = self._connection.execute
            row = execute("SELECT * FROM records WHERE id = ?", [number]).fetchone()
            _, _, nbytes, expected, *fields = row
            pieces = "FROM pieces WHERE record = ?"
            (stored,) = execute(f"SELECT total(length(data)) {pieces}", [number]).fetchone()
            if stored != nbytes:
                return None
            data, end = np.empty(nbytes, np.uint8), 0
            encoded = Encoded._make([*fields, [data]])
            checksum = _checksum(encoded)
            for (piece,) in execute(f"SELECT data {pieces} ORDER BY start", [number]):
                checksum.update(piece)
                data.data[end : end + len(piece)] = piece
                end += len(piece)
        return encoded if checksum.digest() == expected else None

    def close(self) -> None:
        with self._lock, self._explained("closed"), self._locked:
            self._connection.close()
        _open.discard(self)


_CHECK_THE_PATH = "Check that it is a file in a folder that you may write to."
_MAKE_ROOM = "Make room on its disk and run the script again: what it holds already is safe."
_SYSTEM_REMEDIES = {
    errno.EAGAIN: "Another run is using it: wait for that one, or choose another file.",
    errno.ENOLCK: "Its file system has no locks: choose a file on another, such as scratch.",
    errno.ENOSPC: _MAKE_ROOM,
    errno.EDQUOT: _MAKE_ROOM,
}
_SQLITE_REMEDIES = {
    sqlite3.SQLITE_FULL: _MAKE_ROOM,
    sqlite3.SQLITE_IOERR: f"Its disk may be full or over quota. {_MAKE_ROOM}",
    sqlite3.SQLITE_NOTADB: "It is not a journal: choose another file.",
    sqlite3.SQLITE_CORRUPT: "It is damaged: move it away to start afresh.",
}


def _remedy(error: Exception) -> str:
    if isinstance(error, OSError):
        return _SYSTEM_REMEDIES.get(error.errno or 0, _CHECK_THE_PATH)
    return _SQLITE_REMEDIES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, _CHECK_THE_PATH)


def _checksum(encoded: Encoded) -> xxhash.xxh3_128:
    return xxhash.xxh3_128(encoded.code + encoded.calls + encoded.keys + encoded.layout.encode())


def _pieces(parts: Iterable[np.ndarray]) -> Iterator[bytearray | memoryview]:
    """Small parts are joined, and large ones cut up without a copy."""
    joined = bytearray()
    for part in parts:
        if joined and len(joined) + len(part) > PIECE_BYTES:
            yield joined
            joined = bytearray()
        if len(part) > PIECE_BYTES // 2 and not joined:
            yield from (part[at : at + PIECE_BYTES].data for at in range(0, len(part), PIECE_BYTES))
        else:
            joined += part.data
    if joined:
        yield joined


def _abandon_in_child() -> None:
    """Closing the parent's connection here would roll back what the parent is writing."""
    for database in _open:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(database._connection))
        database._locked.close()  # Or the lock would last as long as the child.


os.register_at_fork(after_in_child=_abandon_in_child)
