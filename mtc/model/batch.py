"""Calls of one task, stored by column."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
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

    def _only_value(self) -> Any:
        values = self.values
        if isinstance(values, list):
            return values[0] if values[0] is values[len(values) // 2] is values[-1] else None
        return values.value if type(values) is Constant else None

    @property
    def shared(self) -> list[Blob]:
        """The large arrays that all its rows have, and that other batches may have too."""
        value = self._only_value()
        parts = (value.data, *value.buffers) if type(value) is Packed else value
        return [part for part in parts if isinstance(part, Blob)] if type(parts) is tuple else []

    @property
    def nbytes(self) -> int:
        """An estimate of its memory, less that of `shared`."""
        values, size = self.values, 0 if self.refs is None else 40 * len(self.refs)
        if (value := self._only_value()) is not None:
            return size + size_of(value) - sum(map(len, self.shared))
        if isinstance(values, list):
            return size + Objects(values).nbytes
        return size + (values.nbytes if isinstance(values, np.ndarray | Arrays) else 0)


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

    def edges(self) -> tuple[Ints, Ints]:
        """The producer and the consumer of each future among the arguments."""
        refs, consumers = [], []
        for column in self.columns:
            if column.refs is not None:
                linked = column.refs >= 0
                refs.append(column.refs[linked])
                consumers.append(self.ids[linked])
            if isinstance(column.values, Many):
                refs.append(column.values.value)
                consumers.append(np.repeat(self.ids, len(column.values.value)))
            elif column.nested:
                inner = [
                    item.refs if type(item) is Packed else [] for item in column.items(len(self))
                ]
                refs.append(ints([ref for row in inner for ref in row]))
                consumers.append(np.repeat(self.ids, [len(row) for row in inner]))
        return (join(refs) >> OUTPUT_BITS, join(consumers)) if refs else (NO_IDS, NO_IDS)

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
    pairs = [pair for batch in batches if len((pair := batch.edges())[0])]
    if not pairs:
        return NO_IDS, NO_IDS
    consumers = join([consumers for _, consumers in pairs])
    order = np.argsort(consumers, kind="stable")
    return join([producers for producers, _ in pairs])[order], consumers[order]
