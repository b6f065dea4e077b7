"""One CPU core as a device. Every operation is done when it returns."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import time
from collections.abc import Callable, Sequence

import numpy as np

from mtc import compiler
from mtc.devices.backend import Launch, Memory
from mtc.devices.wrapper import sweeper, wrapper
from mtc.model.arrays import Shape
from mtc.model.indexing import Array, Ints
from mtc.model.messages import Kind
from mtc.model.program import Program

_NEVER = 2**64 - 1
_LARGE = 1 << 28


class _Host(ctypes.Structure):
    """As `cpu_run.h` reads it."""

    _fields_ = (
        ("read_clock", ctypes.c_void_p),
        ("clock", ctypes.c_int64),
        ("running", ctypes.c_void_p),
        ("ids", ctypes.c_char_p),
        ("deadline", ctypes.c_uint64),
        ("do_chore", ctypes.c_void_p),
    )


class _Moment(float):
    def done(self) -> bool:
        return True

    def since(self, earlier: float) -> float:
        return self - earlier


@functools.cache
def _sweeper() -> ctypes.CDLL:
    library = compiler.build_for_cpu(compiler.EMPTY_PROGRAM, sweeper("cpu"))
    library.mtc_sweep.argtypes, library.mtc_sweep.restype = [ctypes.c_void_p, ctypes.c_int64], None
    return library


class CpuStream:
    @property
    def urgent(self) -> CpuStream:
        return self

    def upload(self, address: int, source: Array) -> None:
        ctypes.memmove(address, source.ctypes.data, source.nbytes)

    def download(self, target: Array, address: int) -> None:
        ctypes.memmove(target.ctypes.data, address, target.nbytes)

    def zero(self, address: int, nbytes: int) -> None:
        ctypes.memset(address, 0, nbytes)

    def sweep(self, spans: int, count: int, most_pieces: int) -> None:
        _sweeper().mtc_sweep(spans, count)

    def mark(self) -> _Moment:
        return _Moment(time.perf_counter())

    def wait(self, event: _Moment) -> None:
        pass


class CpuKernel:
    def __init__(self, library: ctypes.CDLL, host: _Host) -> None:
        self._library = library
        self._host = ctypes.pointer(host)
        library.mtc_run.argtypes = (
            [ctypes.c_void_p] * 2 + [ctypes.c_int64] * 2 + [ctypes.c_uint] * 4
        )
        library.mtc_run.restype = None
        library.mtc_fault_text.restype = ctypes.c_char_p

    def prepare(self, block: Shape, shared_bytes: int) -> int:
        return 1

    def launch(self, stream: CpuStream, part: int, launch: Launch, tickets: int) -> None:
        first, calls, _, block, shared_bytes, *_ = launch
        self._library.mtc_run(self._host, part, first, calls, *block, shared_bytes)

    def fault_text(self) -> str:
        return self._library.mtc_fault_text().decode(errors="replace")


class Cpu:
    kind: Kind = "cpu"
    overlaps = False
    reads_host_memory = True
    cache_bytes = 1 << 28

    def __init__(self, running_address: int, slots: int, sanitize: bool) -> None:
        self.sanitizing = sanitize
        self._streams = [CpuStream()]
        read_clock = ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value or 0
        self._host = _Host(read_clock, time.CLOCK_MONOTONIC, running_address, None, _NEVER)

    def allocate(self, nbytes: int) -> Memory:
        if nbytes > _LARGE:  # The system would promise the memory, and kill a process later.
            import psutil

            if 3 * nbytes > psutil.virtual_memory().available:  # Outputs are copied twice.
                raise MemoryError
        array = np.empty(nbytes + 256, np.uint8)
        address = array.ctypes.data
        skip = -address % 256
        return Memory(address + skip, array[skip : skip + nbytes])

    def pinned(self, nbytes: int) -> Array:
        return np.empty(nbytes, np.uint8)

    def can_split(self) -> bool:
        return False

    def streams(self, half: int | None = None) -> Sequence[CpuStream]:
        return self._streams

    def _library(self, program: Program) -> ctypes.CDLL:
        if self.sanitizing:
            program = dataclasses.replace(program, flags=(*program.flags, "-fsanitize=address"))
        if program.jit:
            from mtc.devices.jit import cpu_library

            return cpu_library(program)
        return compiler.build_for_cpu(program, wrapper("cpu", program))

    def compile(self, program: Program) -> None:
        self._library(program)

    def load(self, program: Program) -> CpuKernel:
        self._host.do_chore = ctypes.cast(_sweeper().mtc_chore, ctypes.c_void_p)
        return CpuKernel(self._library(program), self._host)

    def annotate(self, name: str) -> Callable[[], None]:
        return lambda: None

    def expect(self, ids: Ints, seconds: float | None) -> None:
        now = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        self._host.ids = ids.tobytes()
        self._host.deadline = _NEVER if seconds is None else now + int(seconds * 1e9)
