"""A GPU worker whose kernels keep to a chosen number of multiprocessors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from cupy.cuda import driver

from mtc.devices.backend import Launch, Loaded
from mtc.devices.gpu import Gpu, GpuStream
from mtc.devices.halves import confined_streams, split
from mtc.model.arrays import Shape
from mtc.model.errors import SiteError
from mtc.model.program import Program


class ConfinedGpu(Gpu):
    overlaps = False  # With one order at a time, the kernel times of all orders add up.
    current: ClassVar[ConfinedGpu]

    def __init__(self, running_address: int, slots: int, sanitize: bool) -> None:
        super().__init__(running_address, slots, sanitize)
        self._allowed = super().streams()
        self._blocks = self._waves = 0.0
        ConfinedGpu.current = self

    def streams(self, half: int | None = None) -> Sequence[GpuStream]:
        return self._allowed

    def load(self, program: Program) -> Loaded:
        return _Watched(super().load(program), self)

    def confine(self, count: int | None) -> int:
        """Returns how many it got: they come in groups. None stands for all of them."""
        if count is None or count >= self.multiprocessors:
            self._allowed = super().streams()
            return self.multiprocessors
        problem = f"This GPU can't be confined to {count} multiprocessors"
        remedy = "That takes an NVIDIA card, a driver for CUDA 12.5 or later, and no MPS."
        try:
            if (parts := split(count)) is None:
                raise SiteError(f"{problem}. {remedy}")
            streams = confined_streams(parts[0], self._slots)
        except driver.CUDADriverError as error:
            raise SiteError(f"{problem} ({error}). {remedy}") from error
        self._allowed = [GpuStream(stream, self) for stream in streams]
        return parts[0].sm.smCount

    def note(self, launch: Launch, capacity: int) -> None:
        side_by_side = 1 if launch.grid is None else self._slots
        self._blocks += launch.blocks
        self._waves += launch.blocks * (side_by_side * launch.blocks / capacity)

    def take_waves(self) -> float:
        """How many times over the typical launch since the last look filled the whole GPU."""
        waves = self._waves / max(self._blocks, 1)
        self._blocks = self._waves = 0.0
        return waves


class _Watched:
    def __init__(self, kernel: Loaded, gpu: ConfinedGpu) -> None:
        self._kernel, self._gpu = kernel, gpu

    def prepare(self, block: Shape, shared_bytes: int) -> int:
        return self._kernel.prepare(block, shared_bytes)

    def launch(self, stream: Any, part: int, launch: Launch, tickets: int) -> None:
        self._kernel.launch(stream, part, launch, tickets)
        self._gpu.note(launch, self.prepare(launch.block, launch.shared_bytes))

    def fault_text(self) -> str:
        return self._kernel.fault_text()
