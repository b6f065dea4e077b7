"""The host's C++ compiler, and loading what it builds."""

from __future__ import annotations

import ctypes
import datetime
import functools
import mmap
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from mtc.compiler.cache import INCLUDE, cached, path_of, publish
from mtc.compiler.flags import Flags
from mtc.compiler.toolchain import Toolchain, failure
from mtc.model.errors import CompileError

_REMEDY = (
    "Install g++ or clang++ (apt install g++, dnf install gcc-c++, or xcode-select --install), "
    "or name one in CXX."
)
# No contraction and no fast math, so that every processor rounds alike. CUDA code puns types.
_OPTIONS = (
    *("-xc++", "-w", "-pipe", "-fPIC", "-ffp-contract=off", "-fno-math-errno", "-fsigned-char"),
    *("-fno-trapping-math", "-fno-strict-aliasing", "-fno-threadsafe-statics", "-Wno-narrowing"),
)
# As in cpu/fibers.h: a GPU thread's 512 KiB of local memory, and room for printf.
_STACK_BYTES = 640 * 1024
_MOST_THREADS = 1024
_MAPPING_STACKS = threading.Lock()


def toolchain() -> Toolchain:
    command = _command()
    answer = _run([*command, "--version"]) if command else None
    version = answer.stdout.partition("\n")[0] if answer and answer.returncode == 0 else None
    chosen = f"CXX is {os.environ['CXX']!r}. " if os.environ.get("CXX") else ""
    return Toolchain("C++ compiler", version, command[0] if command else None, chosen + _REMEDY)


def compile_object(source: str, flags: Flags) -> bytes:
    return _compile(source, [f"-std=c++{flags.standard}", "-c"])


def load_library(source: str, flags: Flags, identity: str) -> ctypes.CDLL:
    """Libraries loaded with different identities share no variables."""
    # The source has been checked already, perhaps by NVRTC, which allows more than GCC.
    options = [f"-std=c++{flags.standard}", "-shared", "-fpermissive"]
    if flags.sanitizers:
        if "address" in flags.sanitizers and not hasattr(ctypes.CDLL(None), "__asan_init"):
            raise CompileError(
                "A kernel built with -fsanitize=address needs workers that were started for it. "
                "Use Engine(sanitize=True)."
            )
        options += ["-O1", "-g", "-fno-omit-frame-pointer", "-fno-sanitize-recover=all"]
        options += [f"-fsanitize={','.join(flags.sanitizers)}"]
    else:
        options += [f"-O{flags.optimization}"]
        options += ["-march=native"] if _processor() else []
    if sys.platform == "linux":
        options += ["-fstack-clash-protection", "-Wl,-Bsymbolic"]
        options += [] if flags.sanitizers else ["-Wl,-z,defs"]
    key = ("cpu", source, options, _compiler_identity(), platform.machine(), _processor())
    binary = cached(key, lambda: _compile(source, options))
    # The date keeps a file that is about to be pruned from coming back into use.
    path = path_of((key, identity, datetime.date.today().isoformat())).with_suffix(".so")
    folder = path.parent if os.access(f"{path.parent}/", os.W_OK) else None
    if flags.sanitizers and folder:
        # A report is turned into source lines from the file, so it has to stay.
        if not path.exists() or path.read_bytes() != binary:
            publish(path, binary)
        return _load(str(path))
    with tempfile.NamedTemporaryFile(prefix=f"{path.stem}.", suffix=".so", dir=folder) as file:
        file.write(binary)
        file.flush()
        return _load(file.name)


def fiber_stacks() -> int:
    """The address of the stacks that all of this process's kernels share, each above a guard."""
    with _MAPPING_STACKS:  # Kernels may be built by several threads at once.
        return _map_stacks()


@functools.cache
def _map_stacks() -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    start = libc.mmap(
        None, _STACK_BYTES * _MOST_THREADS, 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0
    )
    for index in range(_MOST_THREADS):
        bottom = start + index * _STACK_BYTES + mmap.PAGESIZE
        writable = mmap.PROT_READ | mmap.PROT_WRITE
        if start == -1 or libc.mprotect(bottom, _STACK_BYTES - mmap.PAGESIZE, writable):
            raise MemoryError(
                "A kernel with barriers needs 640 MiB of address space for its threads' stacks. "
                "Raise `ulimit -v`."
            )
    return int(start)


def sanitizer_environment() -> dict[str, str]:
    """What a process must be started with to load kernels built with `-fsanitize=address`."""
    is_clang = "clang" in str(toolchain().require().version)
    if sys.platform == "darwin":
        variable, names = "DYLD_INSERT_LIBRARIES", ["libclang_rt.asan_osx_dynamic.dylib"]
    elif is_clang:
        variable = "LD_PRELOAD"
        names = [f"libclang_rt.asan-{platform.machine()}.so", "libclang_rt.asan.so"]
    else:
        variable, names = "LD_PRELOAD", ["libasan.so"]
    for name in names:
        answer = _run([*_command(), f"-print-file-name={name}"])
        if answer and os.path.isabs(runtime := answer.stdout.strip()):
            return {
                variable: ":".join(filter(None, [runtime, os.environ.get(variable)])),
                "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:print_legend=0"
                ":detect_odr_violation=0:allocator_may_return_null=1",
                "UBSAN_OPTIONS": "print_stacktrace=1",
            }
    raise CompileError(
        f"The C++ compiler has no {names[0]}. Install its sanitiser runtime "
        "(libasan or libclang-rt-dev)."
    )


def _command() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for name in chosen[:1] or ["c++", "g++", "clang++"]:
        if path := shutil.which(name):
            return [path, *chosen[1:]]
    return []


def _compiler_identity() -> object:
    """Changes when the compiler does, and costs no process."""
    command = _command()
    status = os.stat(command[0]) if command else None
    return command, status and (status.st_size, status.st_mtime), platform.libc_ver()


@functools.cache
def _processor() -> str:
    """The instruction sets of an x86 Linux machine, for which we compile natively; else empty."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return ""
    with open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith("flags")), "")


def _run(command: list[str], source: str = "") -> subprocess.CompletedProcess[str] | None:
    # A sanitised worker must not pass its runtime on to the compiler.
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    try:
        return subprocess.run(
            command,
            input=source,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environment | {"LC_ALL": "C"},
        )
    except OSError:
        return None


def _compile(source: str, options: list[str]) -> bytes:
    command = _command()
    with tempfile.TemporaryDirectory(prefix="mtc-") as folder:
        output = Path(folder, "kernel")
        arguments = [*_OPTIONS, *options, f"-I{INCLUDE}", "-", "-o", str(output)]
        answer = _run([*command, *arguments], source) if command else None
        if answer is None or answer.returncode or not output.exists():
            name = Path(str(toolchain().require().path)).name
            raise failure(name, answer.stderr if answer else "")
        return output.read_bytes()


def _load(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise CompileError(
            f"The compiled kernel can't be loaded: {error}. If its folder forbids running "
            "programs, set MTC_CACHE_DIR to one that allows it."
        ) from None
