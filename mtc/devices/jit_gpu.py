"""A compiled Python function on a GPU, where each call is one thread."""

from __future__ import annotations

from typing import Any

import cupy
from cupy.cuda import driver

from mtc.devices.backend import Launch
from mtc.devices.jit import GPU_THREADS, gpu_cubin
from mtc.devices.launching import launch_grid
from mtc.model.arrays import Shape
from mtc.model.program import Program


class GpuJit:
    def __init__(self, program: Program, architecture: str, multiprocessors: int) -> None:
        module = cupy.cuda.Module()
        module.load(gpu_cubin(program, architecture))
        self._function = module.get_function("mtc_run")
        blocks = driver.occupancyMaxActiveBlocksPerMultiprocessor(
            self._function.ptr, GPU_THREADS, 0
        )
        self._resident_threads = blocks * multiprocessors * GPU_THREADS

    def prepare(self, block: Shape, shared_bytes: int) -> int:
        return self._resident_threads

    def launch(self, stream: Any, part: int, launch: Launch, tickets: int) -> None:
        grid, block = (-(-launch.calls // GPU_THREADS), 1, 1), (GPU_THREADS, 1, 1)
        arguments = (part, launch.first, launch.calls, tickets)
        launch_grid(self._function.ptr, grid, block, 0, stream.handle, arguments)

    def fault_text(self) -> str:
        return ""
