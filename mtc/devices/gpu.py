"""One GPU as a device, through CuPy. The worker sees no other card."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, nvtx, runtime

from mtc import compiler
from mtc.devices.backend import Launch, Loaded, Memory
from mtc.devices.halves import URGENT, split_streams
from mtc.devices.launching import LaunchQueue, launch_grid
from mtc.devices.wrapper import sweeper, wrapper
from mtc.model.arrays import Shape
from mtc.model.indexing import Array, Ints
from mtc.model.messages import Kind
from mtc.model.program import Program

_NO_MEMORY, _NOT_READY = 2, 600  # In CUDA and in HIP.
_PRINTED_BYTES = 1 << 26  # Room for a whole bundle's lines; the oldest would be overwritten.
_RANGE_COLOUR = 0xFF2A78D6
_SWEEP_THREADS = 256
_MOST_SWEEP_BLOCKS = 4096
_DEFAULT_SHARED_BYTES = 48 * 1024


def _pool_size(nbytes: int) -> int:
    """Few distinct sizes, so that freed blocks are reused; at most an eighth is wasted."""
    step = max(1 << max(nbytes.bit_length() - 4, 0), 1 << 16)
    return max(-(-nbytes // step), 1) * step


class GpuEvent:
    __slots__ = ("event",)

    def __init__(self, stream: int) -> None:
        self.event = cupy.cuda.Event()
        runtime.eventRecord(self.event.ptr, stream)

    def done(self) -> bool:
        status = runtime.eventQuery(self.event.ptr)
        if status not in (0, _NOT_READY):
            raise runtime.CUDARuntimeError(status)
        if not status:
            self.event.synchronize()  # Only a wait brings out what kernels have printed.
        return not status

    def since(self, earlier: GpuEvent) -> float:
        return runtime.eventElapsedTime(earlier.event.ptr, self.event.ptr) / 1000


class GpuStream:
    def __init__(self, stream: Any, gpu: Gpu, urgent: Any = None) -> None:
        self.stream = stream
        self.queue = LaunchQueue(stream)
        self.urgent: GpuStream = self if urgent is None else GpuStream(urgent, gpu)
        self._gpu = gpu

    @property
    def handle(self) -> int:
        """For work that must come after all that was asked for so far."""
        self.queue.flush()
        return self.stream.ptr

    def upload(self, address: int, source: Array) -> None:
        kind = runtime.memcpyHostToDevice
        runtime.memcpyAsync(address, source.ctypes.data, source.nbytes, kind, self.handle)

    def download(self, target: Array, address: int) -> None:
        kind = runtime.memcpyDeviceToHost
        runtime.memcpyAsync(target.ctypes.data, address, target.nbytes, kind, self.handle)

    def zero(self, address: int, nbytes: int) -> None:
        runtime.memsetAsync(address, 0, nbytes, self.handle)

    def sweep(self, spans: int, count: int, most_pieces: int) -> None:
        blocks = min(-(-most_pieces * 32 // _SWEEP_THREADS), _MOST_SWEEP_BLOCKS)
        grid, block = (count, blocks, 1), (_SWEEP_THREADS, 1, 1)
        launch_grid(self._gpu.sweep.ptr, grid, block, 0, self.handle, (spans,))

    def mark(self) -> GpuEvent:
        return GpuEvent(self.handle)

    def wait(self, event: GpuEvent) -> None:
        runtime.streamWaitEvent(self.handle, event.event.ptr)


class GpuKernel:
    def __init__(self, program: Program, gpu: Gpu) -> None:
        self._program = program
        self._gpu = gpu
        self._usual = self._build(None)
        self._most_threads = _attribute(self._usual, "MAX_THREADS_PER_BLOCK")
        self._functions: dict[Shape, int] = {}  # By block.
        self._capacities: dict[tuple[Shape, int], int] = {}
        self._shared_limits: dict[int, int] = {}

    def _build(self, most_threads: int | None) -> Any:
        text = wrapper("gpu", self._program, most_threads)
        return self._gpu.function(self._program, text, "mtc_run")

    @functools.cached_property
    def _for_large_blocks(self) -> Any:
        return self._build(1024)

    def prepare(self, block: Shape, shared_bytes: int) -> int:
        if (block, shared_bytes) not in self._capacities:
            threads = math.prod(block)
            # One module holds a kernel's state, so a stateful kernel can't have a second.
            fits = threads <= self._most_threads or self._program.stateful
            function = self._usual if fits else self._for_large_blocks
            self._functions[block] = function.ptr
            self._allow_shared(function, shared_bytes)
            each = driver.occupancyMaxActiveBlocksPerMultiprocessor(
                function.ptr, threads, shared_bytes
            )
            if not each:
                raise ValueError(
                    f"{self._program.name}: a block of {threads} threads with {shared_bytes} bytes "
                    "of dynamic shared memory doesn't fit on this GPU"
                )
            self._capacities[block, shared_bytes] = each * self._gpu.multiprocessors
        return self._capacities[block, shared_bytes]

    def _allow_shared(self, function: Any, shared_bytes: int) -> None:
        static = _attribute(function, "SHARED_SIZE_BYTES")
        allowed = self._shared_limits.get(function.ptr, _DEFAULT_SHARED_BYTES - static)
        if allowed < shared_bytes <= self._gpu.most_shared_bytes - static and not runtime.is_hip:
            name = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.funcSetAttribute(function.ptr, name, shared_bytes)
            self._shared_limits[function.ptr] = shared_bytes

    def launch(self, stream: GpuStream, part: int, launch: Launch, tickets: int) -> None:
        function = self._functions[block := launch.block]
        if launch.grid is None:
            stream.queue.add(function, part, launch, tickets)
            return
        for grid, arguments in launch.steps(part):
            together = grid is launch.grid and self._program.grid_sync
            launch_grid(
                function, grid, block, launch.shared_bytes, stream.handle, arguments, together
            )

    def fault_text(self) -> str:
        return ""  # On a GPU, a kernel that stops itself ends the worker.


def _attribute(function: Any, name: str) -> int:
    return driver.funcGetAttribute(getattr(driver, f"CU_FUNC_ATTRIBUTE_{name}"), function.ptr)


class Gpu:
    kind: Kind = "gpu"
    overlaps = True
    reads_host_memory = False
    sanitizing = False

    def __init__(self, running_address: int, slots: int, sanitize: bool) -> None:
        runtime.free(0)  # Creates the context.
        properties = runtime.getDeviceProperties(0)
        self.multiprocessors = properties["multiProcessorCount"]
        self.most_shared_bytes = properties.get("sharedMemPerBlockOptin", _DEFAULT_SHARED_BYTES)
        self.cache_bytes = properties["totalGlobalMem"] // 4
        if runtime.is_hip:
            self.architecture = properties["gcnArchName"].decode()
        else:
            self.architecture = f"sm_{properties['major']}{properties['minor']}"
        self._slots = slots
        self._prints = False
        new = functools.partial(cupy.cuda.Stream, non_blocking=True)
        self._whole = [GpuStream(new(), self, new(priority=URGENT)) for _ in range(slots)]
        self._pool = cupy.get_default_memory_pool()

    def binary(self, program: Program, text: str) -> bytes:
        return compiler.build_for_gpu(program, text, self.architecture)

    def function(self, program: Program, text: str, name: str) -> Any:
        module = cupy.cuda.Module()
        module.load(self.binary(program, text))
        for symbol, value in program.constants:
            source = np.frombuffer(value, np.uint8)
            kind = runtime.memcpyHostToDevice
            runtime.memcpy(module.get_global_var(symbol), source.ctypes.data, len(value), kind)
            cupy.cuda.Stream.null.synchronize()  # Slots don't wait for the default stream.
        return module.get_function(name)

    @functools.cached_property
    def sweep(self) -> Any:
        return self.function(compiler.EMPTY_PROGRAM, sweeper("gpu"), "mtc_sweep")

    def allocate(self, nbytes: int) -> Memory:
        # CuPy's errors for memory are MemoryErrors. Its pool keeps an arena for each stream; with
        # none current, all slots share one.
        pointer = self._pool.malloc(_pool_size(nbytes))
        return Memory(pointer.ptr, cupy.ndarray((nbytes,), np.uint8, pointer))

    def pinned(self, nbytes: int) -> Array:
        try:
            memory = cupy.cuda.alloc_pinned_memory(max(nbytes, 1 << 16))
        except runtime.CUDARuntimeError as error:
            raise MemoryError if error.status == _NO_MEMORY else error from None
        return np.frombuffer(memory, np.uint8, nbytes)

    @functools.cached_property
    def _halves(self) -> list[list[GpuStream]]:
        found = split_streams(self._slots)
        return [[GpuStream(usual, self, urgent) for usual, urgent in half] for half in found]

    def can_split(self) -> bool:
        return bool(self._halves)

    def streams(self, half: int | None = None) -> Sequence[GpuStream]:
        return self._whole if half is None else self._halves[half]

    def compile(self, program: Program) -> None:
        self.binary(program, wrapper("gpu", program))

    def load(self, program: Program) -> Loaded:
        self.sweep  # noqa: B018 - so that its compiling counts as such.
        if "printf" in program.text and not self._prints and not runtime.is_hip:
            self._prints = True
            # CUDA refuses once any kernel has printed, such as one of a GPU function's.
            with contextlib.suppress(runtime.CUDARuntimeError):
                runtime.deviceSetLimit(runtime.cudaLimitPrintfFifoSize, _PRINTED_BYTES)
        if program.jit:
            from mtc.devices.jit_gpu import GpuJit

            return GpuJit(program, self.architecture, self.multiprocessors)
        return GpuKernel(program, self)

    def annotate(self, name: str) -> Callable[[], None]:
        if not nvtx.available:
            return lambda: None
        return functools.partial(nvtx.RangeEnd, nvtx.RangeStart(name, _RANGE_COLOUR))

    def expect(self, ids: Ints, seconds: float | None) -> None:
        pass
