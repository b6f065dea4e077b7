"""Runs a leg of GPU functions.

Replays take the slots in turn. Other calls share one, since state that outlives a call, such as
CuPy's FFT plans and random generator, is not safe on two streams at once.

A function may use streams of its own, or another library's. So its inputs are complete before it
starts, and its outputs are read only after the whole device has been waited for.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from mtc.model.arrays import Arrays, host_bytes, on_device
from mtc.model.batch import Batch, Column, Constant
from mtc.model.generators import Reseeder
from mtc.model.messages import Replica, Run
from mtc.model.packing import Packed, pack, unpack
from mtc.model.values import Outputs, Values, record
from mtc.node import fingerprints
from mtc.node.code import Callee
from mtc.node.context import context
from mtc.node.functions import Call, FunctionRun
from mtc.node.gpu_functions.graphs import Recordings
from mtc.node.gpu_functions.stacks import replay_stacks
from mtc.node.gpu_functions.transfer import (
    as_cupy,
    is_array,
    item_to_host,
    map_arrays,
    received,
    rows_of,
    values_to_host,
)
from mtc.node.job import Job
from mtc.node.legs import Leg, Part

_MOST_RESIDENT = 4
_MOST_COPIES_BYTES = 1 << 28  # Of arguments, kept for calls that may still be running.


class GpuFunctions:
    def __init__(self, backend: Any, reseeder: Reseeder, make_room: Callable[[], None]) -> None:
        context.arrays = cupy
        _retry_allocations(make_room)
        self.backend = backend
        self.reseeder = reseeder
        self.streams = [slot.stream for slot in backend.streams()]
        self.slots = itertools.cycle(self.streams)
        self.recordings = Recordings()
        self._resident: dict[str, Any] = {}

    def resident(self, cell: Any) -> Any:
        """An array that all the calls of a batch share, kept on the device; else None."""
        if type(cell) is not Packed or not cell.is_array or cell.attached:
            return None
        if cell.digest not in self._resident:
            if not is_array(array := unpack(cell)):
                return None
            while len(self._resident) >= _MOST_RESIDENT:
                del self._resident[next(iter(self._resident))]
            self._resident[cell.digest] = cupy.array(array)
        return self._resident[cell.digest]

    def let_go(self) -> None:
        self._resident.clear()

    def run(self, job: Job, leg: Leg, replica: Replica, run: Run) -> None:
        if not replay_stacks(job, leg, run, self):
            _Run(job, leg, replica, self).run(run)

    def bring_home(self, job: Job) -> None:
        with job.phase("transfer"):
            for run in job.runs:
                run.values = [(ids, values_to_host(v, self.backend)) for ids, v in run.values]
                job.timing.bytes_out += sum(values.nbytes for _, values in run.values)


class _Ready:
    """An argument that is on the device already: the call's own, or to be copied for it."""

    __slots__ = ("array", "own")

    def __init__(self, array: Any, own: bool) -> None:
        self.array, self.own = array, own


class _Run(FunctionRun):
    def __init__(self, job: Job, leg: Leg, replica: Replica, shared: GpuFunctions) -> None:
        super().__init__(job, leg, replica, shared.reseeder)
        self._shared = shared
        self._uploads: dict[int, Any] = {}
        self._in_use: list[Any] = []  # The leg's uploads, then each call's copies.
        self._copied_bytes = 0
        self._settled = 0  # How many results are known to be complete.
        # Of the call being made:
        self._stream = cupy.cuda.Stream.null
        self._copying = self._replays = self._owns = False

    def _is_plain(self, part: Part, batch: Batch) -> bool:
        return False

    def _cells(self, part: Part, column: Column, count: int) -> Iterable[Any]:
        """Upload a whole column at once where that is possible."""
        values = column.values
        if isinstance(values, Arrays):
            stack = self._to_device(values.stack)
            return [_Ready(row, True) for row in rows_of(stack)]
        cell = values.value if isinstance(values, Constant) else None
        if (array := self._shared.resident(cell)) is None:
            return super()._cells(part, column, count)
        if part.code.replays or count * array.nbytes > _MOST_COPIES_BYTES:
            return [_Ready(array, part.code.replays)] * count
        copies = cupy.broadcast_to(array, (count, *array.shape)).copy()
        return [_Ready(copy, True) for copy in rows_of(copies)]

    def _calls(self) -> Iterable[Call]:
        calls = list(super()._calls())
        self._in_use.append(calls)
        runtime.deviceSynchronize()
        return calls

    def _loop(self, calls: Iterable[Call]) -> None:
        try:
            super()._loop(calls)
        finally:
            cupy.cuda.Stream.null.use()
        runtime.deviceSynchronize()  # If a call has ruined the context, this ends the worker.
        self._stamps[-1] = time.perf_counter_ns()

    def _invoker(self, callee: Callee, batch: Batch) -> Callable[..., Any]:
        invoke, slots = super()._invoker(callee, batch), self._shared.slots
        usual = self._shared.streams[0]

        def on_a_slot(*cells: Any) -> Any:
            if self._copied_bytes > _MOST_COPIES_BYTES:
                runtime.deviceSynchronize()
                del self._in_use[1:]
                self._copied_bytes = 0
            if (stream := next(slots) if callee.replays else usual) is not self._stream:
                self._stream = stream
                stream.use()
            self._replays = callee.replays
            return invoke(*cells)

        return on_a_slot

    def _callable(self, callee: Callee) -> Callable[..., Any]:
        function, recordings = callee.function, self._shared.recordings
        timed = self._job.order.timeout is not None

        def call(*args: Any, **kwargs: Any) -> Any:
            if callee.replays:
                self._in_use.append(args)
                recording, arrays = recordings.find(function, args, kwargs, self._stream)
                result = recording.replay(arrays)
            else:
                if self._copying:
                    self._stream.synchronize()
                    self._in_use.append((args, kwargs))
                if "torch" in sys.modules:
                    with _torch_on(self._stream):
                        result = function(*args, **kwargs)
                else:
                    result = function(*args, **kwargs)
            # Whether nothing else, such as a workspace that the function keeps, has its memory.
            alone = object()
            self._owns = callee.replays or (
                sys.getrefcount(result) == sys.getrefcount(alone)
                and getattr(result, "base", None) is None
            )
            self._copying = False
            if timed:
                runtime.deviceSynchronize()
            return result

        return call

    def _to_device(self, array: Any) -> Any:
        self._copying = True
        self._copied_bytes += array.nbytes
        if type(array) is np.ndarray:
            self._job.timing.bytes_in += array.nbytes
        elif self._replays:
            return array  # A replay copies its inputs anyway.
        return cupy.array(array)

    def _thaw(self, cell: Any, generators: list[Any]) -> Any:
        if type(cell) is _Ready:
            return cell.array if cell.own else self._to_device(cell.array)
        return map_arrays(super()._thaw(cell, generators), self._to_device)

    def _earlier(self, position: int) -> Any:
        if position >= self._settled:
            runtime.deviceSynchronize()
            self._settled = len(self._results)
        return received(self._results[position])

    def _upload(self, arrays: Arrays) -> Any:
        if on_device(arrays.data):
            return arrays.data
        if id(arrays) not in self._uploads:
            self._job.timing.bytes_in += arrays.nbytes
            self._uploads[id(arrays)] = cupy.asarray(host_bytes(arrays.data))
            cupy.cuda.get_current_stream().synchronize()
        return self._uploads[id(arrays)]

    def _imported(self, values: Values, row: int, output: int) -> Any:
        if not isinstance(values, Outputs):
            return received(values.items[row])
        chosen = values.select(output)
        return record(chosen.names, [self._view(arrays, row) for arrays in chosen.arrays])

    def _view(self, arrays: Arrays, row: int) -> Any:
        shape = arrays.shape(row)
        if not shape or arrays.dtype.kind not in "biufc":  # Scalars arrive as NumPy's, as on a CPU.
            return arrays.value(row)
        start, stop = arrays.bounds(row, row + 1)
        return self._upload(arrays)[start:stop].view(arrays.dtype).reshape(shape)

    def _pack(self, value: Any) -> Any:
        if type(value) is cupy.ndarray and self._owns and value.flags.c_contiguous:
            return value
        if (array := self._own_copy(value)) is not None:
            return array
        return pack(value, self._own_copy)

    def _own_copy(self, value: Any) -> Any:
        """The function may change an array again in its next call, if it still has it."""
        if (array := as_cupy(value)) is None:
            return None
        if self._replays:
            return array
        runtime.deviceSynchronize()
        copy = array.copy(order="C")
        self._stream.synchronize()
        return copy

    def _fingerprint(self, result: Any) -> int:
        host = item_to_host(result)
        inner = [item.packed for item in host.attached] if type(host) is Packed else []
        return hash(tuple(map(fingerprints.checksum, (host, *inner)))) % 2**64


def _retry_allocations(make_room: Callable[[], None]) -> None:
    """Have CuPy make room and try again, since a call that has begun can't be begun again."""
    usual = cupy.cuda.get_allocator()

    def allocate(nbytes: int) -> Any:
        try:
            return usual(nbytes)
        except MemoryError:
            make_room()
        return usual(nbytes)

    cupy.cuda.set_allocator(allocate)


def _torch_on(stream: Any) -> Any:
    torch = sys.modules["torch"]
    if not torch.cuda.is_available():
        return contextlib.nullcontext()
    return torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr))
