"""A test device that passes for a GPU, with just enough of CuPy made out of NumPy.

It lets a machine without a GPU run mtc's own logic for GPU functions: legs, arrays kept on the
device, votes inside a worker, recording and replaying. It says nothing about CuPy itself.
"""

import contextlib
import ctypes
import functools
import math
import sys
import weakref
from types import ModuleType, SimpleNamespace

import numpy as np

from mtc.devices.backend import Memory
from tests.emulating import Emulator

recording = []  # Holds a list of operations while a stream is being captured.
on_other_streams = []  # Operations that end only when the whole device is waited for.


def nothing(*arguments):
    pass


def wait_for_device():
    while on_other_streams:
        on_other_streams.pop(0)()


def bare(value):
    return value.host if isinstance(value, ndarray) else value


class Pointer:
    def __init__(self, host, offset):
        self.host, self.offset, self.ptr = host, offset, host.ctypes.data + offset

    def __add__(self, offset):
        return Pointer(self.host, self.offset + offset)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    """Like CuPy's, it doesn't turn into a NumPy array by itself."""

    __cuda_array_interface__ = None
    device = SimpleNamespace(synchronize=nothing)

    def __init__(self, shape=(), dtype=float, memptr=None, host=None, base=None):
        if memptr is not None:
            host = np.ndarray(shape, dtype, memptr.host, memptr.offset)
        self.host, self.base = np.empty(shape, dtype) if host is None else np.asarray(host), base
        self.data = Pointer(self.host, 0)

    def __getattr__(self, name):
        if name in ("shape", "dtype", "nbytes", "size", "flags"):
            return getattr(self.host, name)
        if name not in ("copy", "reshape", "view", "ravel", "sum", "max"):
            raise AttributeError(name)
        base = self if name in ("reshape", "view", "ravel") else None
        return lambda *a, **k: ndarray(host=getattr(self.host, name)(*a, **k), base=base)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        assert not any(type(x) is np.ndarray for x in inputs), "a host array in a device operation"
        inputs = [bare(x) for x in inputs]
        result = out[0] if out else ndarray(host=ufunc(*inputs))
        if out:
            ufunc(*inputs, out=result.host)
        if recording:
            recording[0].append(lambda: ufunc(*inputs, out=result.host))
        return result

    def __len__(self):
        return len(self.host)

    def __float__(self):
        return float(self.host)

    def __getitem__(self, key):
        return ndarray(
            host=self.host[key, ...] if isinstance(key, int) else self.host[key], base=self
        )

    def __setitem__(self, key, value):
        self.host[key] = bare(value)

    def get(self):
        return self.host.copy()


class Stream(contextlib.nullcontext):
    ptr = 0
    use = synchronize = nothing

    def begin_capture(self):
        recording.append([])

    def end_capture(self):
        operations = recording.pop()
        return SimpleNamespace(launch=lambda stream: [operation() for operation in operations])


class Pool:
    """Counts what the back end allocates, and what `cupy.array` uploads."""

    def __init__(self):
        self._limit, self._live = math.inf, weakref.WeakValueDictionary()
        self.allocator, self.free_all_blocks = self.malloc, nothing

    def set_limit(self, size):
        self._limit = size

    def total_bytes(self):
        return sum(host.nbytes for host in self._live.values())

    def malloc(self, nbytes):
        if self._limit < math.inf and self.total_bytes() + nbytes > self._limit:
            raise MemoryError

    def counted(self, host):
        self._live[id(host)] = host
        return ndarray(host=host)


pool = Pool()


def lifted(function):
    def on_device(*arguments, **options):
        result = function(*map(bare, arguments), **options)
        return ndarray(host=result) if isinstance(result, np.ndarray) else result

    return on_device


def install():
    Stream.null = Stream()
    cupy, cuda = ModuleType("cupy"), ModuleType("cupy.cuda")
    cupy.ndarray, cupy.cuda = ndarray, cuda
    for name in ("broadcast_to", "zeros", "array_equal", "allclose", "where", "isfinite"):
        setattr(cupy, name, lifted(getattr(np, name)))
    cupy.array = lambda x, *a, **k: pool.counted(np.array(bare(x), *a, **k))
    cupy.get_default_memory_pool = lambda: pool
    cuda.alloc = lambda nbytes: pool.allocator(nbytes)
    cuda.get_allocator = lambda: pool.allocator
    cuda.set_allocator = functools.partial(setattr, pool, "allocator")
    cupy.asarray = lambda x, *a, **k: x if isinstance(x, ndarray) else cupy.array(x, *a, **k)
    cuda.Stream, cuda.get_current_stream = Stream, Stream
    cupy.fft = SimpleNamespace(config=SimpleNamespace(get_plan_cache=list))
    cuda.MemoryPool = lambda: SimpleNamespace(malloc=None)
    cuda.using_allocator = contextlib.nullcontext
    cuda.runtime = SimpleNamespace(
        deviceSynchronize=wait_for_device,
        memcpyDeviceToDevice=None,
        memcpyAsync=lambda target, source, nbytes, *_: ctypes.memmove(target, source, nbytes),
    )
    sys.modules.update({"cupy": cupy, "cupy.cuda": cuda})


class StandIn(Emulator):
    kind = "gpu"
    reads_host_memory = False

    def __init__(self, *arguments):
        super().__init__(*arguments)
        install()
        self._streams[0].stream = Stream()

    def allocate(self, nbytes):
        pool.malloc(nbytes)
        address, array = super().allocate(nbytes)
        pool.counted(array.base)
        return Memory(address, ndarray(host=array))
