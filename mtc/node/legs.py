"""Splits a bundle into legs: calls that can run without the host looking at their results.

Most bundles are one leg. Another begins where a launch's shape depends on a value, where a value
must be converted, and between kernels and GPU functions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mtc.model.batch import Batch, edges_of
from mtc.model.indexing import (
    NO_IDS,
    Ints,
    Mask,
    Rows,
    depths,
    distinct,
    groups,
    ints,
    join,
    locate,
    nonzero,
    run_of,
    spread,
)
from mtc.model.results import Results
from mtc.model.task import Task
from mtc.model.values import OUTPUT_BITS, OUTPUT_MASK, Values


class Known:
    """The values that a bundle's calls can read: its imports, and what earlier legs made."""

    def __init__(self, imports: Results, own_ids: Ints) -> None:
        self._imports = imports
        self._own_ids = own_ids
        self._values: list[Values] = []

    @cached_property
    def _index(self) -> tuple[Ints, Ints]:
        ids = distinct(join([*(held for held, _ in self._imports), self._own_ids]))
        places = np.full(len(ids), -1)
        for held, values in self._imports:
            self._place(ids, places, held, values)
        return ids, places

    def _place(self, ids: Ints, places: Ints, held: Ints, values: Values) -> None:
        places[locate(ids, held)] = (len(self._values) << 32) + np.arange(len(held))
        self._values.append(values)

    def add(self, results: Results) -> None:
        for held, values in results:
            self._place(*self._index, held, values)

    def has(self, calls: Ints) -> Mask:
        ids, places = self._index
        return places[locate(ids, calls)] >= 0

    def pieces(self, calls: Ints) -> Iterator[tuple[Rows, Values, Ints]]:
        """Some of the calls, the values that hold their results, and their rows in those."""
        ids, places = self._index
        places = places[locate(ids, calls)]
        for number, rows in groups(places >> 32):
            yield rows, self._values[number], places[rows] & 0xFFFFFFFF


class Links(NamedTuple):
    """The futures in one column of a part."""

    refs: Ints  # For every row, or -1.
    imported: Ints  # The rows whose producers are outside the leg.
    rows: Ints  # Those whose producers are inside it,
    producers: Ints  # and the leg's rows of those.


@dataclass
class Part:
    """The calls of one task in a leg."""

    batches: list[Batch]
    code: Any
    verified: bool
    first_row: int = 0
    links: dict[int, Links] = field(default_factory=dict)  # By column.

    def __post_init__(self) -> None:
        self.task: Task = self.batches[0].task
        self.name = self.task.name
        self.ids = join([batch.ids for batch in self.batches])
        self.count = len(self.ids)
        self.rows = slice(self.first_row, self.first_row + self.count)


class Leg:
    """Its rows are those of its parts, one part after another."""

    def __init__(
        self,
        batches: Sequence[Batch],
        open_task: Callable[[Task], tuple[Any, bool]],
        needed: Callable[[Ints], Mask],
    ) -> None:
        """`open_task` gives a task's code and whether to verify it; `needed`, what to keep."""
        self._open_task, self._needed = open_task, needed
        merged: dict[Any, list[Batch]] = {}
        for batch in batches:
            task = batch.task
            key = task.key, task.options.verify, batch.stage, batch.keywords, len(batch.columns)
            merged.setdefault(key, []).append(batch)
        self.parts: list[Part] = []
        self.count = 0
        for alike in merged.values():
            self.parts.append(Part(alike, *open_task(alike[0].task), first_row=self.count))
            self.count += self.parts[-1].count
        self.ids = join([part.ids for part in self.parts])
        self.verified = self.parts[0].verified
        self.is_kernels = self.parts[0].task.family == "kernel"
        self._batches = [batch for part in self.parts for batch in part.batches]

        producers, consumers = edges_of(batches)
        self.sources = self.targets = self.imported = self.importers = NO_IDS
        if len(producers):
            sources, targets = self.row_of(producers), self.row_of(consumers)
            inside = sources >= 0
            self.sources, self.targets = sources[inside], targets[inside]
            self.imported, self.importers = producers[~inside], targets[~inside]
            for part in self.parts:
                self._link(part)

    @cached_property
    def by_id(self) -> Ints:
        """The rows in the order of their ids, which respects the dependencies."""
        return self.ids.argsort(kind="stable")

    @cached_property
    def _rising(self) -> Ints:
        return self.ids[self.by_id]

    def row_of(self, ids: Ints) -> Ints:
        if len(self._batches) == 1:
            return locate(self.ids, ids)
        return self._rows_by_id[locate(self._rising, ids)]

    @cached_property
    def _rows_by_id(self) -> Ints:
        """With -1 after them, for the position -1."""
        return np.append(self.by_id, -1)

    def part_of(self, rows: Ints) -> Ints:
        return self._first_rows.searchsorted(rows, "right") - 1

    @cached_property
    def keep(self) -> Mask:
        return self._needed(self.ids)

    @cached_property
    def levels(self) -> Ints:
        return depths(self.count, self.sources, self.targets, np.ones(len(self.sources), bool))

    def _link(self, part: Part) -> None:
        for column in range(len(part.batches[0].columns)):
            pieces = [(batch.columns[column].refs, len(batch)) for batch in part.batches]
            if any(refs is not None for refs, _ in pieces):
                refs = join(
                    [np.full(count, -1) if refs is None else refs for refs, count in pieces]
                )
                producers = self.row_of(refs >> OUTPUT_BITS)
                rows = nonzero(producers >= 0)
                imported = nonzero((producers < 0) & (refs >= 0))
                part.links[column] = Links(refs, imported, rows, producers[rows])

    def subset(self, rising_rows: Ints, also_needed: Ints) -> Leg:
        """`also_needed` are ids whose values the calls left out will read."""
        ends = self._batch_ends
        batches = [
            self._batches[index][
                run_of(rising_rows[some] - ends[index] + len(self._batches[index]))
            ]
            for index, some in groups(ends.searchsorted(rising_rows, "right"))
        ]
        needed = self._needed
        return Leg(
            batches, self._open_task, lambda ids: needed(ids) | (locate(also_needed, ids) >= 0)
        )

    @cached_property
    def _first_rows(self) -> Ints:
        return ints([part.first_row for part in self.parts])

    @cached_property
    def _batch_ends(self) -> Ints:
        return np.cumsum([len(batch) for batch in self._batches])

    def without(self, rows: Ints) -> Leg | None:
        """The leg less these rows and all that depend on them."""
        gone = np.zeros(self.count, bool)
        gone[rows] = True
        gone = spread(gone, self.sources, self.targets)
        if gone.all():
            return None
        feeding = distinct(self.ids[self.sources[gone[self.targets]]])
        return self.subset(nonzero(~gone), feeding)

    def split(self) -> Iterator[Leg] | None:
        """Legs to run in turn, or None if this will do as one."""
        styles = [(part.task.family == "kernel") + 2 * part.verified for part in self.parts]
        reads_values = self._reads_values()
        if len(set(styles)) == 1 and reads_values is None:
            return None
        style = np.repeat(styles, [part.count for part in self.parts])
        hard = style[self.sources] != style[self.targets]
        if reads_values is not None:
            hard |= reads_values[self.targets]
        turn = 4 * depths(self.count, self.sources, self.targets, hard) + style
        feeding = distinct(self.ids[self.sources[turn[self.sources] != turn[self.targets]]])
        rows = np.arange(self.count)
        return (self.subset(rows[some], feeding) for _, some in groups(turn))

    def _reads_values(self) -> Mask | None:
        """The kernel calls that can't take an argument as it lies on the device, if any."""
        found = None
        for part in self.parts if len(self.sources) else ():
            for column, links in part.links.items() if part.task.family == "kernel" else ():
                number = part.code.given[column]
                sources = self.part_of(links.producers) << OUTPUT_BITS
                for source, some in groups(sources | links.refs[links.rows] & OUTPUT_MASK):
                    producer = self.parts[source >> OUTPUT_BITS]
                    if not _passes_in_place(producer, source & OUTPUT_MASK, part, number):
                        found = np.zeros(self.count, bool) if found is None else found
                        found[part.first_row + links.rows[some]] = True
        return found


def _passes_in_place(producer: Part, output: int, consumer: Part, number: int) -> bool:
    if producer.task.family != "kernel" or not (output or len(producer.code.outputs) == 1):
        return False
    made = producer.code.parameters[producer.code.outputs[output - 1]]
    taken = consumer.code.parameters[number]
    shapes_launch = not taken.pointer and number in consumer.code.shaping
    return made.dtype.base == taken.dtype.base and not shapes_launch
