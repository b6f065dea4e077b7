"""AMD's run-time compiler, which needs no GPU."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import Any

from mtc.compiler.cache import INCLUDE
from mtc.compiler.flags import Flags
from mtc.compiler.toolchain import Toolchain, failure

_REMEDY = "AMD GPUs need ROCm. Install it, and set ROCM_PATH unless it is in /opt/rocm."
_SPELLINGS = {"-use_fast_math": "-ffast-math", "-fmad=false": "-ffp-contract=off", "-G": "-g"}


def toolchain() -> Toolchain:
    roots = [os.environ.get("ROCM_PATH"), os.environ.get("ROCM_HOME"), "/opt/rocm", sys.prefix]
    for root in filter(None, roots):
        for path in sorted(Path(root).glob("lib*/libhiprtc.so*")):
            if library := _load(path):
                major, minor = ctypes.c_int(), ctypes.c_int()
                library.hiprtcVersion(ctypes.byref(major), ctypes.byref(minor))
                release = path.resolve().name.partition(".so.")[2]
                return Toolchain(
                    "hiprtc", release or f"{major.value}.{minor.value}", str(path), _REMEDY
                )
    return Toolchain("hiprtc", None, None, _REMEDY)


def compile_source(source: str, flags: Flags, architecture: str) -> bytes:
    """A code object."""
    path = Path(str(toolchain().require().path))
    library: Any = _load(path)
    options = [f"--offload-arch={architecture}", f"-std=c++{flags.standard}", "-w"]
    options += [f"-O{flags.optimization}", "-Wno-narrowing"]
    options += [f"-I{INCLUDE}", f"-I{path.parent.parent / 'include'}"]
    options += [_SPELLINGS[flag] for flag in flags.nvrtc if flag in _SPELLINGS]
    words = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    program = ctypes.c_void_p()
    library.hiprtcCreateProgram(ctypes.byref(program), source.encode(), b"mtc.cu", 0, None, None)
    try:
        if library.hiprtcCompileProgram(program, len(options), words):
            log = _fetch(program, library.hiprtcGetProgramLogSize, library.hiprtcGetProgramLog)
            raise failure("hiprtc", log.decode(errors="replace"))
        return _fetch(program, library.hiprtcGetCodeSize, library.hiprtcGetCode)
    finally:
        library.hiprtcDestroyProgram(ctypes.byref(program))


@functools.cache
def _load(path: Path) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(str(path))
    except OSError:
        return None


def _fetch(program: ctypes.c_void_p, size_of: Any, get: Any) -> bytes:
    size = ctypes.c_size_t()
    size_of(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value + 1)
    get(program, buffer)
    return buffer.raw[: size.value]
