"""Launches wrappers on a GPU, with as little of the host's time as each can take."""

from __future__ import annotations

import collections
import ctypes
import functools
import struct
from typing import Any

import cupy
from cupy.cuda import driver, runtime

from mtc.devices.backend import Launch
from mtc.model.arrays import Shape

_MOST_ARGUMENTS = 5
_GRAPH_LAUNCHES = 60  # Patterns of two to six kernels divide it.
_MOST_GRAPHS = 16
_STEP_WORDS = 4  # As in `Step` of gpu_run.h.
_STEPS = struct.Struct(f"{_STEP_WORDS * _GRAPH_LAUNCHES}q")

# The driver copies the arguments at each launch, and only the worker's main thread launches.
_values = (ctypes.c_int64 * _MOST_ARGUMENTS)()
_pointers = (ctypes.c_void_p * _MOST_ARGUMENTS)(
    *(ctypes.addressof(_values) + 8 * index for index in range(_MOST_ARGUMENTS))
)
_ARGUMENTS = ctypes.addressof(_pointers)
_STORE = [struct.Struct(f"{count}q").pack_into for count in range(_MOST_ARGUMENTS + 1)]


def launch_grid(
    function: int,
    grid: Shape,
    block: Shape,
    shared_bytes: int,
    stream: int,
    arguments: tuple[int, ...],
    together: bool = False,
) -> None:
    """Twice as quick as CuPy's `Function`, since every argument is known to be 64 bits wide.

    With `together`, the blocks may wait for each other.
    """
    _STORE[len(arguments)](_values, 0, *arguments)
    if together:
        driver.launchCooperativeKernel(function, *grid, *block, shared_bytes, stream, _ARGUMENTS)
    else:
        driver.launchKernel(function, *grid, *block, shared_bytes, stream, _ARGUMENTS, 0)


class LaunchQueue:
    """Holds a stream's fused launches back, to replay a pattern that repeats as one CUDA graph.

    Kernels that alternate along a chain need a launch for each call, which takes the host longer
    than the device. A graph's arguments are fixed, so its launches read theirs from memory.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._pattern: list[tuple[int, int, Shape, int]] = []
        self._words: list[int] = []
        self._graphs: collections.OrderedDict[Any, Any] = collections.OrderedDict()

    def add(self, function: int, part: int, launch: Launch, tickets: int) -> None:
        first, calls, blocks, block, shared_bytes, _, _ = launch
        self._pattern.append((function, blocks, block, shared_bytes))
        self._words += part, first, calls, tickets
        if len(self._pattern) == _GRAPH_LAUNCHES:
            self.flush()

    def flush(self) -> None:
        """Call it before any other work goes to the stream."""
        if not self._pattern:
            return
        pattern, words, self._pattern, self._words = tuple(self._pattern), self._words, [], []
        if (
            len(pattern) == _GRAPH_LAUNCHES
            and not runtime.is_hip
            and (graph := self._graph(pattern))
        ):
            # A copy from pageable memory has read its source when it returns.
            source = ctypes.create_string_buffer(_STEPS.pack(*words))
            kind, stream = runtime.memcpyHostToDevice, self._stream
            runtime.memcpyAsync(
                self._steps.ptr, ctypes.addressof(source), _STEPS.size, kind, stream.ptr
            )
            graph.launch(stream)
            return
        each = iter(words)
        self._launch(pattern, [(*step, 0) for step in zip(*[each] * _STEP_WORDS, strict=True)])

    @functools.cached_property
    def _steps(self) -> Any:
        return cupy.cuda.Memory(_STEPS.size)

    def _graph(self, pattern: Any) -> Any:
        """None the first time that a pattern comes, since most never come again."""
        if pattern not in self._graphs:
            self._graphs[pattern] = None
            if len(self._graphs) > _MOST_GRAPHS:
                self._graphs.popitem(last=False)
            return None
        self._graphs.move_to_end(pattern)
        if (graph := self._graphs[pattern]) is None:
            addresses = range(self._steps.ptr, self._steps.ptr + _STEPS.size, 8 * _STEP_WORDS)
            self._stream.begin_capture()
            self._launch(pattern, [(address, 0, 0, 0, 0) for address in addresses])
            graph = self._graphs[pattern] = self._stream.end_capture()
        return graph

    def _launch(self, pattern: Any, all_arguments: list[tuple[int, ...]]) -> None:
        handle = self._stream.ptr
        for (function, blocks, block, shared), arguments in zip(
            pattern, all_arguments, strict=True
        ):
            launch_grid(function, (blocks, 1, 1), block, shared, handle, arguments)
