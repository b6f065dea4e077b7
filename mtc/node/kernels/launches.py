"""Groups a leg's calls into as few launches as their kernels and dependencies allow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mtc.devices.backend import Launch
from mtc.model.indexing import Ints, depths, distinct, ints, join, nonzero, offsets
from mtc.model.kernel import MAX_GRID
from mtc.node.kernels import series
from mtc.node.kernels.geometry import Geometry
from mtc.node.kernels.series import Series
from mtc.node.legs import Leg

_ALONE_BYTES = 1024  # For each thread: the chores that a lone block does without helpers.
_HELPER_BYTES = 256
_MOST_HELPERS = 2048
_INTERLEAVED = 32  # Calls between a producer and its consumer.


@dataclass(slots=True)
class Arrangement:
    """The blocks of one part's calls."""

    helpers: Series
    blocks: Series  # Helpers included.
    order: Series = 0  # The row at each position.
    first_block: Series = 0

    @property
    def helped(self) -> bool:
        return not isinstance(self.helpers, int) or self.helpers > 0


Phase = list[tuple[int, Launch]]  # Launches that may overlap, each with the number of its part.


def arrange(geometry: Geometry, index: int, chore_bytes: Series, fusable: bool) -> Arrangement:
    block, grid, _ = geometry.launching[index]
    own, chores = geometry.size(grid), series.number(chore_bytes)
    helpers: Any = 0
    threads = geometry.size(block)
    alone = (own == 1) & (chores <= threads * _ALONE_BYTES) & fusable
    only_own_blocks = type(chores) is int and not chores and type(own) is int and own
    if alone is not True and not only_own_blocks:
        needed = np.where(
            alone, 0, np.minimum(-(-chores // (threads * _HELPER_BYTES)), _MOST_HELPERS)
        )
        # A call without blocks gets a helper too, so that something marks it as done.
        helpers = series.compact(np.atleast_1d(np.maximum(needed, own == 0)))
    return Arrangement(helpers, series.compact(own + helpers))


def schedule(leg: Leg, geometry: Geometry, arrangements: list[Arrangement]) -> list[Phase]:
    """Fills in each arrangement's order. Each phase must wait for the one before it.

    Calls of one kernel and block shape wait for each other on the device, so only a step between
    different ones needs a new phase.
    """
    unfusable = [bool(part.code.program.unfusable) for part in leg.parts]
    plain = all(isinstance(x.block, int) for x in geometry.launching) and not any(unfusable)
    if plain and not len(leg.sources):
        return [[(i, _whole_part(leg, geometry, i, a)) for i, a in enumerate(arrangements)]]

    def by_row(all_series: list[Series]) -> Ints:
        if all(type(each) is int for each in all_series):
            return ints(all_series).repeat([part.count for part in leg.parts])
        return join([series.dense(s, p.count) for s, p in zip(all_series, leg.parts, strict=True)])

    rows = np.arange(leg.count)
    part_of, block_of = leg.part_of(rows), by_row([x.block for x in geometry.launching])
    # Rows of one kind may share a launch. Those that can't share one go in the order of the calls.
    own_kind = leg.ids - leg.ids.max() - 1
    kind = np.where(np.array(unfusable)[part_of], own_kind, part_of + block_of * len(leg.parts))
    crossing = kind[leg.sources] != kind[leg.targets]
    phase = depths(leg.count, leg.sources, leg.targets, crossing)
    order = np.lexsort((_ranks(leg), kind, phase))
    changes = (np.diff(kind[order]) != 0) | (np.diff(phase[order]) != 0)
    firsts = nonzero(np.concatenate([[True], changes]))

    position = np.empty(leg.count, np.int64)
    by_part = order if len(leg.parts) == 1 else order[part_of[order].argsort(kind="stable")]
    for part, arrangement in zip(leg.parts, arrangements, strict=True):
        own = by_part[part.rows]
        position[own] = rows[: part.count]
        arrangement.order = own - part.first_row
        _number_blocks(arrangement, part.count)

    waiting = by_row([a.helpers for a in arrangements]) > 0
    waiting[leg.targets[~crossing & (phase[leg.sources] == phase[leg.targets])]] = True
    shared = by_row([geometry.size(x.shared_bytes) for x in geometry.launching])
    totals = np.add.reduceat(by_row([a.blocks for a in arrangements])[order], firsts)
    _check_blocks(totals.max())
    leaders = order[firsts]
    columns = (
        phase[leaders],
        part_of[leaders],
        position[leaders],
        np.diff(firsts, append=leg.count),
        totals,
        block_of[leaders],
        np.maximum.reduceat(shared[order], firsts),
        np.logical_or.reduceat(waiting[order], firsts),
        by_row([x.grid for x in geometry.launching])[leaders],
    )
    phases: list[Phase] = [[] for _ in range(phase.max() + 1)]
    shapes, new = geometry.shapes, tuple.__new__  # A long chain has a launch for every call.
    for row in zip(*(column.tolist() for column in columns), strict=True):
        number, index, first, calls, blocks, block, nbytes, waits, grid = row
        grid = shapes[grid] if unfusable[index] else None
        launch = new(Launch, (first, calls, blocks, shapes[block], nbytes, waits, grid))
        phases[number].append((index, launch))
    return phases


def _ranks(leg: Leg) -> Ints:
    """An order in which the blocks that a GPU holds at once are mostly free to run.

    Levels give that, but take a Python loop. The order of the calls does as well for one chain,
    and for a script that steps many chains in turn.
    """
    gaps = leg.ids[leg.targets] - leg.ids[leg.sources]
    one_chain = (gaps == 1).all() and len(distinct(leg.targets)) == leg.count - 1
    interleaved = np.count_nonzero(gaps < _INTERLEAVED) <= len(gaps) // 16
    return leg.ids if one_chain or interleaved else leg.levels


def _whole_part(leg: Leg, geometry: Geometry, index: int, arrangement: Arrangement) -> Launch:
    count = leg.parts[index].count
    block, _, shared = geometry.launching[index]
    arrangement.order = range(count)
    _number_blocks(arrangement, count)
    blocks, nbytes = series.total(arrangement.blocks, count), series.largest(geometry.size(shared))
    _check_blocks(blocks)
    return Launch(0, count, blocks, geometry.shapes[block], nbytes, arrangement.helped)  # type: ignore[index]


def _number_blocks(arrangement: Arrangement, count: int) -> None:
    blocks, order = arrangement.blocks, arrangement.order
    if isinstance(blocks, int):
        arrangement.first_block = range(0, blocks * count, blocks)
    else:
        arrangement.first_block = offsets(series.look_up(series.number(blocks), order))


def _check_blocks(blocks: int) -> None:
    if blocks > MAX_GRID[0]:
        raise MemoryError("too many blocks for one launch")
