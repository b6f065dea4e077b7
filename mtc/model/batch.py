"""Calls of one task, stored by column."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtc.model.arrays import Arrays
from mtc.model.blobs import Blob
from mtc.model.indexing import NO_IDS, Ints, Rows, ints, join, locate, run_of
from mtc.model.packing import Packed
from mtc.model.task import Task
from mtc.model.values import OUTPUT_BITS, Objects, size_of, take


@dataclass(slots=True)
class Constant:
    """One value for every row."""

    value: Any


@dataclass(slots=True)
class Many(Constant):
    """The references of a whole `FutureArray`, as the argument of one call."""


@dataclass(slots=True)
class Column:
    """One argument of every call in a batch.

    `values` is a `Constant`, a NumPy array, `Arrays`, a range, or a list. The items of a list are
    snapshots for a kernel; atoms and packed objects for Python code. Where `refs` is not -1, the
    row's argument is that future's value, and its entry in `values` means nothing.
    """

    values: Any
    refs: Ints | None = None
    nested: bool = False  # Some packed values hold futures.

    def __getitem__(self, rows: Rows) -> Column:
        values = self.values
        if isinstance(values, list | range):
            values = take(values, rows)
        elif not isinstance(values, Constant):
            values = values[rows]
        return Column(values, None if self.refs is None else self.refs[rows], self.nested)

    def items(self, count: int) -> Sequence[Any]:
        """The values row by row."""
        return [self.values.value] * count if isinstance(self.values, Constant) else self.values

    def describe(self, row: int) -> str:
        if self.refs is not None and self.refs[row] >= 0:
            return "<future>"
        values = self.values
        if isinstance(values, Arrays):
            return f"<array {values.shape(row)}>"
        value = values.value if isinstance(values, Constant) else values[row]
        if type(value) is tuple:
            return f"<array {value[0]}>"
        if type(value) is Packed:
            return f"<object of {value.nbytes:,} bytes>"
        return str(value) if isinstance(value, np.generic | np.ndarray) else reprlib.repr(value)

    def memory(self) -> tuple[int, list[Blob]]:
        """An estimate of its own bytes, and the large arrays that other batches may have too."""
        values, size = self.values, 0 if self.refs is None else 40 * len(self.refs)
        if isinstance(values, np.ndarray | Arrays):
            return size + values.nbytes, []
        if type(values) is Constant:
            value = values.value
        elif not isinstance(values, list):
            return size, []
        elif not values[0] is (value := values[len(values) // 2]) is values[-1] or value is None:
            return size + Objects(values).nbytes, []
        parts = (value.data, *value.buffers) if type(value) is Packed else value
        shared = [part for part in parts if type(part) is Blob] if type(parts) is tuple else []
        return size + size_of(value) - sum(map(len, shared)), shared


@dataclass(slots=True)
class Batch:
    task: Task
    ids: Ints  # Rising. A producer's id is below its consumer's.
    columns: tuple[Column, ...]
    keywords: tuple[str, ...] = ()  # The names of the last columns.
    stage: str = ""
    submitted: float = 0.0

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Rows) -> Batch:
        columns = tuple(column[rows] for column in self.columns)
        return Batch(self.task, self.ids[rows], columns, self.keywords, self.stage, self.submitted)

    def only(self, ids: Ints) -> Batch:
        """The rows with these rising ids."""
        if len(ids) == len(self.ids):
            return self
        rows = run_of(ids)
        if isinstance(rows, slice):
            first = int(self.ids.searchsorted(rows.start))
            return self[first : first + len(ids)]
        return self[run_of(locate(self.ids, ids))]

    def memory(self) -> tuple[int, list[Blob]]:
        """As for a column."""
        total, shared = 0, []
        for column in self.columns:
            nbytes, blobs = column.memory()
            total += nbytes
            shared += blobs
        return total, shared

    @property
    def is_linked(self) -> bool:
        """Whether there may be futures among the arguments."""
        return any(column.refs is not None or column.nested for column in self.columns)

    def links(self) -> Iterator[tuple[Ints, Ints]]:
        """References, or -1, with the calls that they are arguments of; in pieces."""
        for column in self.columns:
            if column.refs is not None:
                yield column.refs, self.ids
            if isinstance(column.values, Many):
                yield column.values.value, self.ids.repeat(len(column.values.value))
            elif column.nested:
                inner = [
                    item.refs if type(item) is Packed else [] for item in column.items(len(self))
                ]
                refs = ints([ref for row in inner for ref in row])
                yield refs, self.ids.repeat([len(row) for row in inner])

    def describe(self, call: int) -> str:
        """One call as it was written, such as `fit(seed=7, data=<array (3, 4)>)`."""
        row = int(self.ids.searchsorted(call))
        names = [""] * (len(self.columns) - len(self.keywords)) + [f"{k}=" for k in self.keywords]
        texts = [
            name + column.describe(row) for name, column in zip(names, self.columns, strict=True)
        ]
        return f"{self.task.name}({', '.join(texts)})"


def edges_of(batches: Sequence[Batch]) -> tuple[Ints, Ints]:
    """The producer and the consumer of every dependency, sorted by consumer."""
    links = [link for batch in batches for link in batch.links()]
    if not links:
        return NO_IDS, NO_IDS
    refs, consumers = (join(pieces) for pieces in zip(*links, strict=True))
    if np.count_nonzero(linked := refs >= 0) < len(refs):
        refs, consumers = refs[linked], consumers[linked]
    if len(links) > 1:
        order = consumers.argsort(kind="stable")
        refs, consumers = refs[order], consumers[order]
    return refs >> OUTPUT_BITS, consumers
