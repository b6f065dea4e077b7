"""The task graphs of the benchmark, and the check on their outputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mtc.model.errors import Error
from mtc.model.indexing import Array, Ints

SOURCE = Path(__file__).with_name("work.cu")
KERNELS = ("alone", "after_one", "after_two", "after_three", "after_all")
# A call is one block, with enough threads to keep one multiprocessor, or one core, busy.
THREADS = {"gpu": 512, "cpu": 1}
_WORD = 1 << 32


class Graph(NamedTuple):
    """Calls numbered level by level. Each depends on calls of the level before its own."""

    name: str
    kernel: str  # For every level but the first.
    widths: list[int]
    producers: Ints  # A row for each call after the first level.

    @property
    def calls(self) -> int:
        return self.widths[0] + len(self.producers)

    def levels(self) -> Iterator[range]:
        return itertools.starmap(range, itertools.pairwise([0, *itertools.accumulate(self.widths)]))

    def shortest_run(self, processors: int) -> float:
        """The least time that it could take, in lengths of one call."""
        return max(self.calls / processors, len(self.widths))


def independent(width: int, size: int) -> Graph:
    return Graph("independent", "alone", [width * size], np.empty((0, 0), np.int64))


def chain(width: int, size: int) -> Graph:
    return Graph("chain", "after_one", [1] * (size + 3), np.arange(size + 2)[:, np.newaxis])


def stencil(width: int, size: int) -> Graph:
    level, place = _points(width, size)
    return _layered("stencil", "after_three", width, level, (place + np.array([-1, 0, 1])) % width)


def tree(width: int, size: int) -> Graph:
    """A pairwise reduction."""
    widths = [2**power for power in reversed(range((width * size).bit_length()))]
    return Graph("tree", "after_two", widths, np.arange(2 * widths[0] - 2).reshape(-1, 2))


def fft(width: int, size: int) -> Graph:
    level, place = _points(width, size)
    partner = place ^ (1 << level % (width.bit_length() - 1))
    return _layered("FFT", "after_two", width, level, np.hstack([place, partner]))


def all_to_all(width: int, size: int) -> Graph:
    level, _ = _points(width, size)
    return _layered("all-to-all", "after_all", width, level, np.arange(width))


def _points(width: int, size: int) -> tuple[Ints, Ints]:
    """As columns, the level before each consumer's, and its place in its own."""
    return np.divmod(np.arange(width * (size + 2))[:, np.newaxis], width)


def _layered(name: str, kernel: str, width: int, level: Ints, places: Ints) -> Graph:
    return Graph(name, kernel, [width] * (len(level) // width + 1), level * width + places)


# From a width that is a power of two, and a size from 1 up with which the graph grows in step.
Pattern = Callable[[int, int], Graph]
PATTERNS: tuple[Pattern, ...] = (independent, chain, stencil, tree, fft, all_to_all)


def check(graph: Graph, rounds: int, threads: int, outputs: Array, method: str) -> None:
    """Every output must follow from its producers' outputs, and so from the graph."""
    weights = 2 * np.arange(graph.producers.shape[1], dtype=np.uint32) + 3
    state = np.arange(graph.calls, dtype=np.uint32)
    state[graph.widths[0] :] += outputs[graph.producers] @ weights
    state *= np.uint32(0x9E3779B1)
    state ^= state >> 15
    multiplier = 4 * rounds + 5
    power = pow(multiplier, rounds, (multiplier - 1) * _WORD)
    added = threads * ((power - 1) // (multiplier - 1)) + power * sum(range(threads))
    expected = state * np.uint32(threads * power % _WORD) + np.uint32(added % _WORD)
    if len(wrong := np.flatnonzero(outputs != expected)):
        raise Error(
            f"{method} gave {len(wrong):,} wrong outputs of {graph.calls:,} on the {graph.name} "
            f"graph, the first at call {wrong[0]}. The device or its driver may be faulty."
        )
