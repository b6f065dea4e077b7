"""NVIDIA's run-time compiler, which needs neither a GPU nor a driver."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mtc.compiler.cache import INCLUDE
from mtc.compiler.flags import Flags
from mtc.compiler.toolchain import Toolchain, failure
from mtc.model.errors import CompileError

_REMEDY = "Install mtc's cuda13 or cuda12 extra, whichever matches the driver."
# CuPy forces the first two, and results must equal those of cupy.RawKernel.
_OPTIONS = (
    *("-ftz=true", "--device-as-default-execution-space"),
    *("--disable-warnings", "--device-int128"),
)


@functools.cache
def toolchain() -> Toolchain:
    try:
        from cuda import pathfinder
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
        path = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except (ImportError, RuntimeError):
        return Toolchain("NVRTC", None, None, _REMEDY)
    return Toolchain("NVRTC", f"{major}.{minor}", path, _REMEDY)


@functools.cache
def include_directories() -> tuple[str, ...]:
    from cuda import pathfinder

    found = [
        pathfinder.find_nvidia_header_directory(n) for n in ("cccl", "cudart", "nvcc", "curand")
    ]
    if (cupy := importlib.util.find_spec("cupy")) and cupy.origin:
        found.append(str(Path(cupy.origin).parent / "_core" / "include"))
    return tuple(dict.fromkeys([str(INCLUDE), *filter(None, found)]))


def compile_source(source: str, flags: Flags, architecture: str) -> tuple[bytes, bytes]:
    """The cubin and the PTX."""
    toolchain().require()
    from cuda.bindings import nvrtc

    if flags.architecture.startswith(architecture):
        architecture = flags.architecture  # It may ask for a variant, such as sm_90a.
    options = [*flags.nvrtc, *_OPTIONS, f"-arch={architecture}", f"-std=c++{flags.standard}"]
    options += [f"-I{directory}" for directory in include_directories()]
    if nvrtc.nvrtcVersion()[1:] >= (12, 9):
        # Its own cache would start CUDA in the user's process, which could then no longer fork.
        options.append("--no-cache")
    if flags.optimization != "3" and "-G" not in options:
        options.append(f"-Xptxas=-O{flags.optimization}")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"<mtc>", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise _failure(log.decode(errors="replace"), architecture)
        return (
            _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).rstrip(b"\0"),
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, size_of: Callable[..., Any], get: Callable[..., Any]) -> bytes:
    buffer = bytearray(size_of(program)[1])
    get(program, buffer)
    return bytes(buffer)


def _failure(log: str, architecture: str) -> CompileError:
    if "invalid value for --gpu-architecture" in log:
        return CompileError(
            f"NVRTC {toolchain().version} can't compile for {architecture}. Older GPUs need "
            "mtc's cuda12 extra, and the newest need cuda13."
        )
    if "uses too much shared data" in log:
        log = (
            f"{log.rstrip(chr(0))}Of the 48 KiB of static shared memory, a launch needs about 100 "
            "bytes for itself, and 8 for each parameter. Make an array `extern __shared__` and "
            "give shared_bytes."
        )
    return failure("NVRTC", log)
