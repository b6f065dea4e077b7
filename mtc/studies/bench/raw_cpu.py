"""The cores through ctypes. A thread stands for a stream, and a future for an event."""

from __future__ import annotations

import concurrent.futures
import ctypes
import functools
import mmap
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from mtc import compiler
from mtc.model.indexing import Array
from mtc.studies.bench import raw
from mtc.studies.bench.graphs import SOURCE, Graph


@functools.cache
def _kernel(name: str) -> Callable[..., None]:
    program = compiler.describe(SOURCE, name)
    numbers = range(len(program.parameters))
    parameters = ", ".join(f"mtc_parameter_{number} a{number}" for number in numbers)
    arguments = ", ".join(f"a{number}" for number in numbers)
    wrapper = f"MTC_KERNEL void launch({parameters}) {{ {program.entry}({arguments}); }}"
    launch = compiler.build_for_cpu(program, wrapper).launch
    launch.argtypes, launch.restype = [ctypes.c_void_p] * len(numbers), None
    return launch


def _launch_each(kernel: Callable[..., None], arguments: list[Any]) -> None:
    for row in arguments:
        kernel(*row)


class RawCpu(raw.RawDevice):
    def methods(self) -> list[str]:
        return [raw.LAUNCHES]

    def run(self, method: str, slots: int, graph: Graph, rounds: int) -> tuple[float, Array]:
        outputs = np.zeros(graph.calls, np.uint32)
        arguments = raw.arguments_of(graph, rounds, outputs.ctypes.data)
        kernel, later = _kernel("alone"), _kernel(graph.kernel)
        with concurrent.futures.ThreadPoolExecutor(slots) as pool:
            began = time.perf_counter()
            for level in graph.levels():
                own, *others = (arguments[first : level.stop : slots] for first in level[:slots])
                events = [pool.submit(_launch_each, kernel, share) for share in others]
                _launch_each(kernel, own)
                for event in events:
                    event.result()
                kernel = later
            return time.perf_counter() - began, outputs

    def costs(self) -> dict[str, float]:
        spare = np.zeros(1, np.uint32)
        launch = functools.partial(_kernel("alone"), 0, 0, spare.ctypes.data)
        size = raw.ALLOCATION_BYTES
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            operations: dict[str, Callable[[], object]] = {
                "allocate and free 4 MiB, raw": lambda: _touch(_fresh(size)),
                "allocate and free 4 MiB, pooled": lambda: _touch(np.empty(size, np.uint8)),
                "create and destroy a thread": _run_a_thread,
                "create and set a future": _settle_a_future,
                "launch": launch,
                "round trip, raw": lambda: pool.submit(launch).result(),
            }
            return {name: raw.seconds_each(operation) for name, operation in operations.items()}

    def copies(self, nbytes: int) -> dict[str, float]:
        source = np.frombuffer(np.random.default_rng(0).bytes(nbytes), np.uint8)
        target = np.empty_like(source)
        seconds = {
            "to reused memory": raw.seconds_each(lambda: np.copyto(target, source)),
            "to fresh memory": raw.seconds_each(lambda: np.copyto(_fresh(nbytes), source)),
        }
        raw.check_copy(source, target)
        return seconds


def _fresh(nbytes: int) -> Array:
    return np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE), np.uint8)


def _touch(memory: Array) -> None:
    """The system hands out a page only when it is first written."""
    memory[:: mmap.PAGESIZE] = 0


def _run_a_thread() -> None:
    thread = threading.Thread()
    thread.start()
    thread.join()


def _settle_a_future() -> None:
    future: concurrent.futures.Future[None] = concurrent.futures.Future()
    future.set_result(None)
