"""What a device costs without mtc. This code runs in a worker, never in the user's process."""

from __future__ import annotations

import abc
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

from mtc.model.errors import Error
from mtc.model.indexing import Array
from mtc.studies.bench.graphs import Graph

LAUNCHES = "launch per call"
GRAPH = "CUDA graph"
REPLAY = "graph replayed"

ALLOCATION_BYTES = 4 << 20
COPY_BYTES = (1 << 10, 1 << 14, 1 << 18, 1 << 22, 1 << 26)
_WORD_BYTES = 4
_BATCH_SECONDS = 0.002


class RawDevice(abc.ABC):
    @abc.abstractmethod
    def methods(self) -> list[str]:
        """The ways in which it can run a graph."""

    @abc.abstractmethod
    def run(self, method: str, slots: int, graph: Graph, rounds: int) -> tuple[float, Array]:
        """The seconds that a graph took, and its outputs."""

    @abc.abstractmethod
    def costs(self) -> dict[str, float]:
        """The seconds of single operations."""

    @abc.abstractmethod
    def copies(self, nbytes: int) -> dict[str, float]:
        """The seconds of each kind of copy."""


@functools.cache
def _device(kind: str) -> RawDevice:
    if kind == "gpu":
        from mtc.studies.bench.raw_gpu import RawGpu

        return RawGpu()
    from mtc.studies.bench.raw_cpu import RawCpu

    return RawCpu()


def ask(kind: str, question: str, *arguments: Any) -> Any:
    """Call a method of this process's device."""
    return getattr(_device(kind), question)(*arguments)


def seconds_each(operation: Callable[[], object]) -> float:
    """The median of five batches."""

    def batch(count: int) -> float:
        began = time.perf_counter()
        for _ in range(count):
            operation()
        return (time.perf_counter() - began) / count

    operation()
    count = int(_BATCH_SECONDS / batch(1)) + 1
    return statistics.median(batch(count) for _ in range(5))


def arguments_of(graph: Graph, rounds: int, outputs: int) -> list[tuple[int, ...]]:
    """For each call. `outputs` is the address of an array with a word for each."""
    inputs = (outputs + _WORD_BYTES * graph.producers[:, :3]).tolist()
    if graph.kernel == "after_all":
        inputs = [(graph.widths[0], row[0]) for row in inputs]
    return [
        (call, rounds, *row, outputs + _WORD_BYTES * call)
        for call, row in enumerate([()] * graph.widths[0] + inputs)
    ]


def check_copy(source: Array, copy: Array) -> None:
    if (source != copy).any():
        raise Error(f"A copy of {source.nbytes:,} bytes differs from its source.")
