"""Calls of one task, stored by column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtc.model.arrays import Arrays
from mtc.model.indexing import NO_IDS, Ints, Rows, ints, join, locate, run_of
from mtc.model.packing import Packed
from mtc.model.task import Task
from mtc.model.values import OUTPUT_BITS, size_of, take


@dataclass(slots=True)
class Constant:
    """One value for every row."""

    value: Any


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

    @property
    def nbytes(self) -> int:
        values = self.values
        if isinstance(values, list):
            sample = values[:: len(values) // 16 + 1]
            each = sum(map(size_of, {id(item): item for item in sample}.values()))
            repeated = len(sample) > 1 and sample[0] is sample[-1]
            size = 8 * len(values) + (each if repeated else each * len(values) // len(sample))
        else:
            size = values.nbytes if isinstance(values, np.ndarray | Arrays) else 0
        return size + (0 if self.refs is None else 40 * len(self.refs))


@dataclass(slots=True)
class Batch:
    task: Task
    ids: Ints  # Rising. A producer's id is below its consumer's.
    columns: tuple[Column, ...]
    keywords: tuple[str, ...] = ()  # The names by which Python code gets the last columns.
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
            if column.nested:
                inner = [
                    item.refs if type(item) is Packed else [] for item in column.items(len(self))
                ]
                refs.append(ints([ref for row in inner for ref in row]))
                consumers.append(np.repeat(self.ids, [len(row) for row in inner]))
        return (join(refs) >> OUTPUT_BITS, join(consumers)) if refs else (NO_IDS, NO_IDS)


def edges_of(batches: Sequence[Batch]) -> tuple[Ints, Ints]:
    """The producer and the consumer of every dependency, sorted by consumer."""
    pairs = [pair for batch in batches if len((pair := batch.edges())[0])]
    if not pairs:
        return NO_IDS, NO_IDS
    consumers = join([consumers for _, consumers in pairs])
    order = np.argsort(consumers, kind="stable")
    return join([producers for producers, _ in pairs])[order], consumers[order]
