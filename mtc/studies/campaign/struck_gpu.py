"""The back end of a GPU worker on which registers are struck."""

from __future__ import annotations

from typing import Any, ClassVar

from cupy.cuda import driver

from mtc.devices.gpu import Gpu
from mtc.model.arrays import Shape
from mtc.model.program import Program
from mtc.studies.campaign import ptx, registers


class StruckGpu(Gpu):
    current: ClassVar[StruckGpu]

    def __init__(self, running_address: int, slots: int, sanitize: bool) -> None:
        super().__init__(running_address, slots, sanitize)
        StruckGpu.current = self

    def binary(self, program: Program, text: str) -> bytes:
        if program.entry == ptx.ENTRY:
            return registers.build(program, text, self.architecture)
        return super().binary(program, text)

    def function(self, program: Program, text: str, name: str) -> Any:
        self._last_built = super().function(program, text, name)
        return self._last_built

    def footprint(self, program: Program, block: Shape, shared_bytes: int) -> tuple[int, int]:
        """The registers of each thread, and how many such blocks run at once."""
        blocks = self.load(program).prepare(block, shared_bytes)
        count = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_NUM_REGS, self._last_built.ptr)
        return count, blocks
