"""The benchmark's graphs as an mtc script would write them."""

from __future__ import annotations

import functools
import itertools
import time

import numpy as np

from mtc.language.future_array import gather
from mtc.language.kernels import KernelTask, kernel
from mtc.model.indexing import Array
from mtc.studies.bench.graphs import SOURCE, Graph

CALLS = "mtc, calls"
MAP = "mtc, map"
VERIFIED = "mtc, map twice"
METHODS = (CALLS, MAP, VERIFIED)


@functools.cache
def task_for(name: str, threads: int, verify: bool = False) -> KernelTask:
    return kernel(SOURCE, name, block=threads, out={"out": ()}, verify=verify)


def run(method: str, threads: int, graph: Graph, rounds: int) -> tuple[float, Array]:
    """The seconds from the first call until all outputs are in hand, and those outputs."""
    alone = task_for("alone", threads, method == VERIFIED)
    if method != CALLS:
        began = time.perf_counter()
        outputs = alone.map(np.arange(graph.calls), rounds).result()
        return time.perf_counter() - began, outputs

    later, width = task_for(graph.kernel, threads), graph.widths[0]
    producers = [] if graph.kernel == "after_all" else graph.producers.tolist()
    began = time.perf_counter()
    futures = [alone(call, rounds) for call in range(width)]
    if graph.kernel == "after_all":
        for level in itertools.islice(graph.levels(), 1, None):
            before = gather(futures[-width:])
            futures += [later(call, rounds, width, before) for call in level]
    else:
        for call, row in enumerate(producers, width):
            futures.append(later(call, rounds, *map(futures.__getitem__, row)))
    outputs = gather(futures).result()
    return time.perf_counter() - began, outputs
