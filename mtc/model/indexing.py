"""Small NumPy idioms for working on many calls at once."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Rows: TypeAlias = "slice | Ints"

NO_IDS: Ints = np.empty(0, np.int64)
EVERY_ROW = slice(None)
_WORTH_A_LOOK = 1024


def ints(values: Any) -> Ints:
    return np.asarray(values, np.int64)


def join(parts: Sequence[Array]) -> Array:
    """Concatenate, without a copy where there is one part."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if parts else NO_IDS


def distinct(values: Array) -> Array:
    """Sorted, without repeats. Faster than `np.unique` on nearly sorted values."""
    if len(values) < 2:
        return values
    ordered = values.copy()
    ordered.sort(kind="stable")
    first = np.empty(len(ordered), bool)
    first[0] = True
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    return ordered[first]


def union(rising: Sequence[Ints]) -> Ints:
    """Several strictly increasing arrays as one."""
    return join(rising) if len(rising) < 2 else distinct(np.concatenate(rising))


def run_of(increasing: Ints) -> Rows:
    """Strictly increasing indices as a slice if they are consecutive, since slices don't copy."""
    if len(increasing):
        first, last = increasing.item(0), increasing.item(-1)
        if last - first + 1 == len(increasing):
            return slice(first, last + 1)
    return increasing


def as_slice(values: Ints) -> Rows:
    """Like `run_of`, for indices in any order."""
    run = run_of(values)
    if isinstance(run, slice) and len(values) > 2 and np.count_nonzero(values[1:] <= values[:-1]):
        return values
    return run


def indices(rows: Rows) -> Ints:
    """The reverse of `run_of`."""
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def nonzero(values: Array) -> Ints:
    """`np.flatnonzero`, whose three wrappers take longer than a short search."""
    return values.nonzero()[0]


def is_uniform(values: Array) -> bool:
    return len(values) == 1 or not np.count_nonzero(values != values[0])


def stretches(keys: Array) -> Ints:
    """Where each stretch of equal keys begins; their number comes last."""
    begins = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=begins[1:-1])
    return nonzero(begins)


def few_runs(breaks: Mask) -> list[slice] | None:
    """The stretches between breaks, unless they are too short to be worth handling one by one.

    `breaks[i]` says that a new stretch begins at `i + 1`.
    """
    if np.count_nonzero(breaks) > len(breaks) // 64:
        return None
    bounds = [0, *(nonzero(breaks) + 1).tolist(), len(breaks) + 1]
    return [slice(*pair) for pair in itertools.pairwise(bounds)]


def groups(keys: Array) -> Iterator[tuple[int, Rows]]:
    """Each distinct key, in rising order, with the rows that hold it."""
    if not len(keys):
        return
    if is_uniform(keys):
        yield keys.item(0), EVERY_ROW
        return
    if len(keys) > _WORTH_A_LOOK and (runs := few_runs(keys[1:] != keys[:-1])):
        by_key = {keys.item(run.start): run for run in runs}
        if len(by_key) == len(runs):
            yield from sorted(by_key.items())
            return
    order = keys.argsort(kind="stable")
    ordered = keys[order]
    for start, stop in itertools.pairwise(stretches(ordered).tolist()):
        yield ordered.item(start), run_of(order[start:stop])


def ranges(starts: Array, counts: Array) -> Ints:
    """`arange(start, start + count)` for each pair, end to end."""
    if not len(counts):
        return NO_IDS
    ends = counts.cumsum(dtype=np.int64)
    return (starts - ends + counts).repeat(counts) + np.arange(ends.item(-1))


def offsets(sizes: Array) -> Ints:
    """Where each item starts when all are laid end to end; the total comes last."""
    result = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=result[1:])
    return result


def locate(increasing: Ints, wanted: Ints) -> Ints:
    """The position of each wanted value among strictly increasing ones, or -1."""
    count = len(increasing)
    if not count:
        return np.full(len(wanted), -1)
    run = run_of(increasing)
    if isinstance(run, slice):
        at = wanted - run.start
        at[at.view(np.uint64) >= count] = -1  # Negative ones too.
        return at
    at = increasing.searchsorted(wanted)
    at[increasing.take(at, mode="clip") != wanted] = -1
    return at


def spread(marked: Mask, sources: Ints, targets: Ints) -> Mask:
    """Mark all that marked nodes lead to. Edges into a node must precede those out of it."""
    if not np.count_nonzero(marked[sources]):
        return marked
    flags = bytearray(marked.tobytes())
    for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
        if flags[source]:
            flags[target] = 1
    return np.frombuffer(flags, bool)


def depths(count: int, sources: Ints, targets: Ints, weights: Mask) -> Ints:
    """The heaviest path to each node. Edges into a node must precede those out of it."""
    depth = np.zeros(count, np.int64)
    if not np.count_nonzero(weights):
        return depth
    for _ in range(4 if len(sources) > 256 else 0):  # Enough for a short pipeline of maps.
        reached = depth[sources] + weights
        if not np.count_nonzero(reached > depth[targets]):
            return depth
        np.maximum.at(depth, targets, reached)
    found = depth.tolist()
    edges = zip(sources.tolist(), targets.tolist(), weights.view(np.uint8).tolist(), strict=True)
    for source, target, weight in edges:
        if found[source] + weight > found[target]:
            found[target] = found[source] + weight
    return ints(found)


def mix(values: Array) -> NDArray[np.uint64]:
    """Scramble 64-bit words. A bijection (SplitMix64's finaliser)."""
    words = values.astype(np.uint64)
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
