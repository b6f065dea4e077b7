"""Build a program with a wrapper that calls it, for the CPU or for a GPU."""

from __future__ import annotations

import ctypes
import re

from mtc.compiler import hiprtc, host, nvrtc
from mtc.compiler.cache import cached
from mtc.compiler.flags import Flags
from mtc.compiler.toolchain import Toolchain
from mtc.model.errors import CompileError
from mtc.model.program import Program

EMPTY_PROGRAM = Program(name="", entry="", text="", parameters=(), digest="")
_MAY_FAULT = re.compile(r"\b(assert|__trap|__brkpt|texture\.h)\b")


def toolchains() -> list[Toolchain]:
    """Every compiler that mtc can use, found or not."""
    return [host.toolchain(), nvrtc.toolchain(), hiprtc.toolchain()]


def build_for_cpu(program: Program, wrapper: str) -> ctypes.CDLL:
    """Compile and load a library whose constants are filled. The wrapper calls `mtc::run_grid`."""
    source = _source("cpu", program, len(program.parameters), wrapper)
    library = host.load_library(source, Flags.parse(program.flags), program.digest)
    if program.constants:
        addresses = (ctypes.c_void_p * len(program.constants)).in_dll(library, "mtc_constants")
        for address, (_, value) in zip(addresses, program.constants, strict=True):
            ctypes.memmove(address, value, len(value))
    if program.cooperative:
        ctypes.c_void_p.in_dll(library, "mtc_stacks").value = host.fiber_stacks()
    return library


def build_for_gpu(program: Program, wrapper: str, architecture: str, *, ptx: bool = False) -> bytes:
    """A cubin or PTX for an architecture like `sm_90`, or a code object for one like `gfx90a`."""
    source = _source("gpu", program, len(program.parameters), wrapper)
    flags = Flags.parse(program.flags)
    key = ("gpu", source, program.flags, architecture, ptx)
    if architecture.startswith("gfx"):
        if ptx:
            raise CompileError(f"PTX is NVIDIA's alone: there is none for {architecture}.")
        return cached(
            (key, hiprtc.toolchain().require()),
            lambda: hiprtc.compile_source(source, flags, architecture),
        )
    return cached(
        (key, nvrtc.toolchain().require()),
        lambda: nvrtc.compile_source(source, flags, architecture)[ptx],
    )


def probe(program: Program, parameter_count: int, text: str) -> tuple[bytes, str]:
    """An object and its PTX, if any, from whichever compiler this machine has."""
    flags = Flags.parse(program.flags)
    gpu_source = _source("gpu", program, parameter_count, text)
    if nvrtc.toolchain().version:
        cubin, ptx = nvrtc.compile_source(gpu_source, flags, flags.architecture)
        return cubin, ptx.decode(errors="replace")
    if host.toolchain().version:
        return host.compile_object(_source("cpu", program, parameter_count, text), flags), ""
    if hiprtc.toolchain().version:
        return hiprtc.compile_source(gpu_source, flags, "gfx90a"), ""
    raise CompileError(
        f"No compiler was found. To run kernels on the CPU: {host.toolchain().remedy} "
        f"For an NVIDIA GPU: {nvrtc.toolchain().remedy}"
    )


def _source(device: str, program: Program, parameter_count: int, wrapper: str) -> str:
    switches = {
        "MTC_COOPERATIVE": program.cooperative,
        "MTC_FUSED": not program.unfusable,
        "MTC_MAY_FAULT": bool(_MAY_FAULT.search(program.text + wrapper)),
    }
    aliases = [
        f"using mtc_parameter_{index} = "
        f"decltype(mtc::parameter_of<{index}>(&{program.entry}))::type;"
        for index in range(parameter_count)
    ]
    return "\n".join(
        [
            *(f"#define {name} {int(value)}" for name, value in switches.items()),
            f"#include <{device}/before.h>",
            program.text,
            '#line 1 "<wrapper>"',
            f"#include <{device}/after.h>",
            *(f'#line 1 "<name>"\n{alias}' for alias in aliases),
            '#line 1 "<wrapper>"',
            wrapper,
            "",
        ]
    )
