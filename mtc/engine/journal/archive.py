"""What earlier runs stored. Keys are loaded by task, and values by record, when first needed."""

from __future__ import annotations

import collections
from collections.abc import Iterator

import numpy as np

from mtc.engine.journal.database import Database
from mtc.engine.journal.records import Record, decode
from mtc.engine.journal.shelf import Shelf
from mtc.engine.notices import say
from mtc.model.indexing import Ints, groups, run_of
from mtc.model.values import Values

_CACHED_BYTES = 1 << 26


class Archive:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._shelves: dict[bytes, Shelf] = {}
        self._cache: collections.OrderedDict[int, tuple[Record, int]] = collections.OrderedDict()
        self._cached_bytes = 0

    def shelf(self, code: bytes) -> Shelf:
        if code not in self._shelves:
            records = [] if self._database.is_empty else self._database.earlier_records(code)
            self._shelves[code] = Shelf(records)
        return self._shelves[code]

    def fetch(self, shelf: Shelf, rows: Ints) -> Iterator[tuple[Ints, Record, Ints]]:
        """Positions among `rows`, their record, and their rows in it. Damaged ones are used up."""
        positions = np.arange(len(rows))
        for at, some in groups(shelf.records_of(rows)):
            if (record := self._load(shelf.numbers[at])) is None:
                shelf.give_up(at)
            else:
                yield positions[some], record, rows[some] - shelf.starts[at]

    def _load(self, number: int) -> Record | None:
        if number not in self._cache:
            while self._cached_bytes > _CACHED_BYTES:
                self._cached_bytes -= self._cache.popitem(last=False)[1][1]
            if (encoded := self._database.read(number)) is None:
                say(
                    f"mtc: part of {self._database.path} is damaged, so its calls will run again.\n"
                )
                return None
            record = decode(encoded)
            self._cache[number] = record, record.nbytes
            self._cached_bytes += self._cache[number][1]
        self._cache.move_to_end(number)
        return self._cache[number][0]

    def forget_values(self) -> None:
        self._cache.clear()
        self._cached_bytes = 0


def values_in(record: Record, rows: Ints) -> Iterator[tuple[Ints, Values]]:
    """Positions among `rows`, and their values."""
    order = np.argsort(rows, kind="stable")
    rising = rows[order]
    for section, some in groups(record.starts.searchsorted(rising, "right") - 1):
        values = record.sections[section][1]
        yield order[some], values[run_of(rising[some] - record.starts[section])]
