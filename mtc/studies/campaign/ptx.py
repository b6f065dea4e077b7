"""Makes a kernel able to flip a bit in the result of any one instruction of any one thread.

The kernel is moved into a function of its own, in which each thread counts down the registers that
it writes. The struck thread starts from a positive number, and flips the register that takes it
to zero. The others start from zero, so they only count.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator

import numpy as np

from mtc.compiler.cache import digest
from mtc.model.errors import CompileError
from mtc.model.program import Parameter, Program

ENTRY = "mtc_struck"
ADDED = (
    Parameter("mtc_thread", np.dtype("i8"), False, False, "long long"),
    Parameter("mtc_step", np.dtype("i8"), False, False, "long long"),
    Parameter("mtc_bit", np.dtype("i4"), False, False, "int"),
    Parameter("mtc_steps", np.dtype("u8"), True, False, "unsigned long long*"),  # Of any thread.
)

_ARMED = "mov.b64 mtc_left"
_SHIM = r"""
#line 1 "<campaign>"
{aliases}
__device__ __noinline__ long long mtc_victim({parameters}long long mtc_step, int mtc_bit) {{
  asm volatile(".reg .pred mtc_now; .reg .b64 mtc_left, mtc_mask64;"
               ".reg .b32 mtc_mask32; .reg .b16 mtc_mask16;"
               "mov.b64 mtc_mask64, %1; mov.b32 mtc_mask32, %2; mov.b16 mtc_mask16, %3;"
               "mov.b64 mtc_left, %0;"
               :: "l"(mtc_step), "l"(1ULL << mtc_bit), "r"(1u << mtc_bit % 32),
                  "h"((unsigned short)(1u << mtc_bit % 16)) : "memory");
  ::{entry}({arguments});
  long long mtc_rest;
  asm volatile("add.s64 %0, mtc_left, 0; and.b64 mtc_left, mtc_left, 0;"
               : "=l"(mtc_rest) :: "memory");
  return mtc_rest;
}}

__global__ void mtc_struck({parameters}long long mtc_thread, long long mtc_step, int mtc_bit,
                           unsigned long long* mtc_steps) {{
  long long mtc_index = blockIdx.x + gridDim.x * (blockIdx.y + (long long)gridDim.y * blockIdx.z);
  mtc_index = (mtc_index * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y;
  mtc_index = mtc_index * blockDim.x + threadIdx.x;
  long long mtc_rest = mtc_victim({passed}mtc_index == mtc_thread ? mtc_step : 0, mtc_bit);
  if (mtc_thread < 0) atomicMax(mtc_steps, (unsigned long long)-mtc_rest);
}}
"""

_DECLARATION = re.compile(r"\.reg\s+\.([a-z]+)(\d*)\s+(%[a-z]+)<")
_INSTRUCTION = re.compile(
    r"\s*(?:@!?%\w+\s+)?(?P<operation>[a-z][\w.:]*)\s+(?P<targets>\{[^}]*\}|%[\w|%]+)\s*,[^;]*;\s*"
)
# Their first operand is read, not written.
_WRITES_NOTHING = re.compile(r"(bar|barrier)\.(?!.*red)|brx\.|call|stackrestore|wgmma\.")


def with_shim(program: Program) -> Program:
    """The program with the `ADDED` parameters. Its PTX must go through `instrument`."""
    numbers = range(len(program.parameters))
    entry = program.entry.removeprefix("::")
    names = [f"mtc_value_{number}" for number in numbers]
    shim = _SHIM.format(
        aliases="\n".join(
            f"using mtc_type_{n} = decltype(mtc::parameter_of<{n}>(&::{entry}))::type;"
            for n in numbers
        ),
        parameters="".join(f"mtc_type_{number} {names[number]}, " for number in numbers),
        arguments=", ".join(names),
        passed="".join(f"{name}, " for name in names),
        entry=entry,
    )
    return dataclasses.replace(
        program,
        entry=ENTRY,
        text=program.text + shim,
        parameters=(*program.parameters, *ADDED),
        digest=digest(program.digest, shim),
    )


def instrument(ptx: str) -> str:
    """Add a countdown and a predicated flip after each instruction of the kernel."""
    if ptx.count(_ARMED) != 1:
        raise CompileError("The kernel's PTX has no single place at which to start counting.")
    armed = ptx.index(_ARMED)
    first, start = ptx.rindex("\n{", 0, armed), ptx.index("\n", armed)
    # Inline assembly may close its own braces at the start of a line, so count them.
    end, depth = start, 1
    for brace in re.finditer(r"//.*|[{}]", ptx[start:]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            end += brace.start()
            break
    widths = {name: bits for _, bits, name in _DECLARATION.findall(ptx[first:end])}
    lines = (added for line in ptx[start:end].split("\n") for added in _with_flips(line, widths))
    return ptx[:start] + "\n".join(lines) + ptx[end:]


def _with_flips(line: str, widths: dict[str, str]) -> Iterator[str]:
    yield line
    found = _INSTRUCTION.fullmatch(line.partition("//")[0])
    if not found or _WRITES_NOTHING.match(found["operation"]):
        return
    for register, family in re.findall(r"((%[a-z]+)\d+)", found["targets"]):
        bits = widths.get(family)
        if bits in ("", "16", "32", "64"):
            yield "\tadd.s64 mtc_left, mtc_left, -1;"
            yield "\tsetp.eq.s64 mtc_now, mtc_left, 0;"
            if bits:
                yield f"\t@mtc_now xor.b{bits} {register}, {register}, mtc_mask{bits};"
            else:
                yield f"\t@mtc_now not.pred {register}, {register};"
