"""A GPU through plain CuPy."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from mtc.model.indexing import Array
from mtc.node.local import MOST_SLOTS
from mtc.studies.bench import raw
from mtc.studies.bench.graphs import KERNELS, SOURCE, THREADS, Graph

_GRID, _BLOCK = (1,), (THREADS["gpu"],)


class RawGpu(raw.RawDevice):
    def __init__(self) -> None:
        self._module = cupy.RawModule(code=SOURCE.read_text())
        self._kernels = {name: self._module.get_function(name) for name in KERNELS}
        self._streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(MOST_SLOTS)]
        self._event = cupy.cuda.Event(disable_timing=True)
        self._spare = cupy.zeros(1, np.uint32)
        runtime.deviceSynchronize()

    def multiprocessors(self) -> int:
        return runtime.getDeviceProperties(0)["multiProcessorCount"]

    def methods(self) -> list[str]:
        return [raw.LAUNCHES] if runtime.is_hip else [raw.LAUNCHES, raw.GRAPH, raw.REPLAY]

    def run(self, method: str, slots: int, graph: Graph, rounds: int) -> tuple[float, Array]:
        outputs = cupy.zeros(graph.calls, np.uint32)
        arguments = raw.arguments_of(graph, rounds, outputs.data.ptr)
        streams = self._streams[: min(slots, graph.widths[0])]
        issue = functools.partial(self._issue, graph, arguments, streams)
        if method == raw.LAUNCHES:
            return _timed(functools.partial(issue, capturing=False)), outputs.get()

        recorded = None

        def record_and_launch() -> None:
            nonlocal recorded
            if recorded is None:
                streams[0].begin_capture()
                issue(capturing=True)
                recorded = streams[0].end_capture()
            recorded.launch(streams[0])

        seconds = _timed(record_and_launch)
        if method == raw.REPLAY:
            outputs.fill(0)
            seconds = _timed(record_and_launch)
        return seconds, outputs.get()

    def _issue(
        self, graph: Graph, arguments: list[Any], streams: Sequence[Any], capturing: bool
    ) -> None:
        """Each level is dealt out to the streams, and waits for the whole of the level before."""
        main, event, kernel = streams[0], self._event, self._kernels["alone"]
        for level in graph.levels():
            sides = streams[1 : len(level)]
            if sides:
                event.record(main)
            for side in sides:
                side.wait_event(event)
            for turn, call in enumerate(level):
                kernel(_GRID, _BLOCK, arguments[call], stream=streams[turn % len(streams)])
            for side in sides:
                event.record(side)
                main.wait_event(event)
            if capturing and sides:
                self._launch_empty()  # Else each call would get an edge from every earlier one.
            kernel = self._kernels[graph.kernel]

    def _launch_empty(self) -> None:
        self._kernels["alone"](_GRID, (1,), (0, 0, self._spare), stream=self._streams[0])

    def costs(self) -> dict[str, float]:
        stream = self._streams[0]

        def launch_and_wait() -> None:
            self._launch_empty()
            stream.synchronize()

        operations: dict[str, Callable[[], object]] = {
            "allocate and free 4 MiB, raw": lambda: runtime.free(
                runtime.malloc(raw.ALLOCATION_BYTES)
            ),
            "allocate and free 4 MiB, pooled": lambda: cupy.cuda.alloc(raw.ALLOCATION_BYTES),
            "create and destroy a stream": lambda: cupy.cuda.Stream(non_blocking=True),
            "create and record an event": lambda: cupy.cuda.Event().record(stream),
            "launch": self._launch_empty,
            "round trip, raw": launch_and_wait,
        }
        return {name: raw.seconds_each(operation) for name, operation in operations.items()}

    def copies(self, nbytes: int) -> dict[str, float]:
        source = np.frombuffer(np.random.default_rng(0).bytes(nbytes), np.uint8)
        pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(nbytes), np.uint8, nbytes)
        seconds = {}
        for name, host in (("pageable", np.empty_like(source)), ("pinned", pinned)):
            device = cupy.zeros(nbytes, np.uint8)
            runtime.deviceSynchronize()
            here, there = host.ctypes.data, device.data.ptr
            host[:] = source
            seconds[f"to GPU, {name}"] = self._copy(there, here, nbytes, runtime.memcpyHostToDevice)
            host[:] = 0
            seconds[f"to host, {name}"] = self._copy(
                here, there, nbytes, runtime.memcpyDeviceToHost
            )
            raw.check_copy(source, host)
        return seconds

    def _copy(self, target: int, source: int, nbytes: int, direction: int) -> float:
        stream = self._streams[0]

        def copy() -> None:
            runtime.memcpyAsync(target, source, nbytes, direction, stream.ptr)
            stream.synchronize()

        return raw.seconds_each(copy)


def _timed(work: Callable[[], None]) -> float:
    runtime.deviceSynchronize()
    began = time.perf_counter()
    work()
    runtime.deviceSynchronize()
    return time.perf_counter() - began
