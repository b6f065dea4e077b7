"""Loads compiled Python functions: the C++ that goes around them, and their machine code."""

from __future__ import annotations

import ctypes
from typing import Any

from mtc import compiler
from mtc.compiler.jit import machine_code
from mtc.compiler.jit.externals import ARENA_BYTES
from mtc.devices.wrapper import headers
from mtc.model.program import Program

GPU_THREADS = 128  # Such a block fits however many registers the function needs.


def _headers(*names: str) -> str:
    return f"#define MTC_ARENA_BYTES {ARENA_BYTES}\n" + headers("jit", *names)


def _argument_count(program: Program) -> int:
    assert program.jit
    return len(program.parameters) + sum(rank for _, rank in program.jit.ranks)


def cpu_library(program: Program) -> ctypes.CDLL:
    """A library with `mtc_run`. The C++ is the same for every function, so it is compiled once."""
    library: Any = compiler.build_for_cpu(compiler.EMPTY_PROGRAM, _headers("cpu_jit", "cpu_run"))
    address, engine = machine_code.load_on_cpu(program, library)
    arguments = (ctypes.c_int64 * _argument_count(program))()
    library.kept = engine, arguments
    ctypes.c_void_p.in_dll(library, "mtc_body").value = address
    ctypes.c_void_p.in_dll(library, "mtc_arguments").value = ctypes.addressof(arguments)
    ctypes.c_int.in_dll(library, "mtc_argument_count").value = len(arguments)
    return library


def gpu_cubin(program: Program, architecture: str) -> bytes:
    """A cubin with `mtc_run`, for blocks of `GPU_THREADS` threads."""
    assert program.jit
    definitions = {
        "MTC_THREADS": GPU_THREADS,
        "MTC_ARGUMENTS": _argument_count(program),
        "MTC_DRAWS": int("mtc_rnd_init" in program.jit.externals),
        "MTC_ALLOCATES": int(any("mtc_allocate" in name for name in program.jit.externals)),
    }
    lines = "".join(f"#define {name} {value}\n" for name, value in definitions.items())
    return machine_code.build_for_gpu(
        program, lines + _headers("gpu_waits", "gpu_jit"), architecture
    )
