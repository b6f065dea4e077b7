"""Faults in the registers of an NVIDIA GPU."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from mtc import compiler
from mtc.compiler.cache import cached
from mtc.compiler.jit.linker import link
from mtc.language import functions
from mtc.model.errors import CompileError
from mtc.model.kernel import Formula, Role
from mtc.model.program import Program
from mtc.studies.campaign import ptx
from mtc.studies.campaign.subject import Case

BACKEND = f"{__package__}.struck_gpu:StruckGpu"


def build(program: Program, wrapper: str, architecture: str) -> bytes:
    """A cubin of a program that has the shim."""
    text = compiler.build_for_gpu(program, wrapper, architecture, ptx=True).decode()
    struck = ptx.instrument(text)
    return cached(("struck", struck, architecture), lambda: link(architecture, struck))


def _footprint(program: Program, block: Any, shared_bytes: int) -> tuple[int, int]:
    from mtc.studies.campaign.struck_gpu import StruckGpu

    return StruckGpu.current.footprint(program, block, shared_bytes)


class Registers:
    def __init__(self, case: Case) -> None:
        definition = case.definition
        block, blocks = definition.block.evaluate(), math.prod(definition.grid.evaluate())
        (shared_bytes,) = definition.shared_bytes.evaluate()
        measure = functions.task(_footprint, gpu=True)
        count, resident = measure(definition.program, block, shared_bytes).result()
        self.bits = 32.0 * count * math.prod(block) * min(blocks, resident)
        self._threads = math.prod(block) * blocks
        self._case = _with_shim(case, "scratch")
        counted = _with_shim(case, "out").run(mtc_thread=-1, mtc_step=0, mtc_bit=0)
        self._steps = int(counted[-1])
        if self._threads and not self._steps:
            raise CompileError(f"{definition.program.name} has no instruction to strike.")

    def unharmed(self) -> Any:
        return self._case.run(mtc_thread=0, mtc_step=0, mtc_bit=0)

    def strike(self, random: np.random.Generator, timeout: float) -> tuple[str, Any]:
        """A thread that ends before the chosen step is unharmed, as it would be by a real fault."""
        thread, step, bit = map(int, random.integers([self._threads, self._steps, 64]))
        fault = {"mtc_thread": thread, "mtc_step": step + 1, "mtc_bit": bit}
        place = f"bit {bit} of write {step + 1:,} in thread {thread:,}"
        return place, functools.partial(self._case.run, timeout, **fault)


def _with_shim(case: Case, steps_role: Role) -> Case:
    before = case.definition
    program = ptx.with_shim(before.program)
    definition = dataclasses.replace(
        before,
        program=program,
        roles=(*before.roles, "scalar", "scalar", "scalar", steps_role),
        allocated=before.allocated | {len(program.parameters) - 1: Formula("shape", "steps", ())},
    )
    return case._replace(definition=definition)
