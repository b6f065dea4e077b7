"""Records a function as a CUDA graph, and replays it on new arrays."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from typing import Any

import cupy
from cupy.cuda import runtime

from mtc.model.atoms import ATOMS
from mtc.model.packing import pack
from mtc.node.context import context
from mtc.node.gpu_functions.transfer import arrays_in, map_arrays

_MOST_RECORDINGS = 256
_ON_DEVICE = runtime.memcpyDeviceToDevice


class Recording:
    """A graph keeps the addresses of its arrays, so they come from a pool of its own."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, stream: Any) -> None:
        self._stream, self._handle = stream, stream.ptr
        self._function = function  # Kept, so that no other function gets its id.
        self._pool = cupy.cuda.MemoryPool()
        self._inputs: list[Any] = []

        def own(array: Any) -> Any:
            self._inputs.append(cupy.array(array, order="C"))
            return self._inputs[-1]

        runtime.deviceSynchronize()  # Another stream may still be filling a `per_worker` value.
        _take_fft_plans()  # Recordings run side by side, so each needs work areas of its own.
        # A plain run first: it compiles the function's kernels, and shows what to expect.
        fresh = map_arrays((args, kwargs), cupy.array)
        expected = arrays_in(plain := function(*fresh[0], **fresh[1]))
        if not _is_replayable(plain):
            raise TypeError(
                "With capture=True, a result must be CuPy arrays or constants, alone or in lists, "
                "tuples and dicts."
            )
        with cupy.cuda.using_allocator(self._pool.malloc):
            own_args, own_kwargs = map_arrays((args, kwargs), own)
            stream.synchronize()
            stream.begin_capture()
            try:
                try:
                    result = function(*own_args, **own_kwargs)
                    self.result = map_arrays(result, lambda array: cupy.asarray(array, order="C"))
                finally:
                    self._graph = stream.end_capture()
            except Exception as error:
                raise RuntimeError(
                    "This function can't be recorded as a CUDA graph: it must not wait for the "
                    "device, copy to the host, or use cuBLAS (matmul, einsum, linalg). "
                    f"Remove capture=True. ({error})"
                ) from error
        self._plans = _take_fft_plans()  # Kept, since the graph uses their memory.
        self._targets = [(array.data.ptr, array.nbytes) for array in self._inputs]
        replayed = arrays_in(self.replay(arrays_in((args, kwargs))))
        if not all(map(_close, expected, replayed)):
            raise RuntimeError(
                "Replaying this function gave another result than running it: it draws random "
                "numbers or keeps state. Pass those in as arrays, or remove capture=True."
            )

    def _launch(self, sources: Iterable[int]) -> None:
        for (target, nbytes), source in zip(self._targets, sources, strict=True):
            runtime.memcpyAsync(target, source, nbytes, _ON_DEVICE, self._handle)
        self._graph.launch(self._stream)

    def replay(self, arrays: list[Any]) -> Any:
        arrays = [cupy.asarray(array, order="C") for array in arrays]
        self._launch([array.data.ptr for array in arrays])
        result = self.result
        return (
            self._copy(result) if type(result) is cupy.ndarray else map_arrays(result, self._copy)
        )

    def replay_into(self, target: int, sources: Iterable[int]) -> None:
        """By address, for a function whose result is one array."""
        self._launch(sources)
        result = self.result
        runtime.memcpyAsync(target, result.data.ptr, result.nbytes, _ON_DEVICE, self._handle)

    def _copy(self, array: Any) -> Any:
        copy = cupy.ndarray(array.shape, array.dtype)
        runtime.memcpyAsync(copy.data.ptr, array.data.ptr, array.nbytes, _ON_DEVICE, self._handle)
        return copy


def _take_fft_plans() -> list[Any]:
    cache = cupy.fft.config.get_plan_cache()
    if plans := [node.plan for _, node in cache]:
        runtime.deviceSynchronize()
        cache.clear()
    return plans


def _is_replayable(value: Any) -> bool:
    if type(value) in (list, dict) or isinstance(value, tuple):
        return all(map(_is_replayable, value.values() if type(value) is dict else value))
    return type(value) is cupy.ndarray or type(value) in ATOMS


def _close(one: Any, other: Any) -> bool:
    one, other = cupy.asarray(one), cupy.asarray(other)
    if one.dtype.kind not in "fc" or not one.size:
        return bool(cupy.array_equal(one, other))
    scale = float(cupy.where(cupy.isfinite(one), abs(one), 0).max())
    return bool(cupy.allclose(one, other, rtol=0, atol=1e-3 * scale, equal_nan=True))


class Recordings:
    """By function, slot, the arrays' shapes and types, and the other arguments' values."""

    def __init__(self) -> None:
        self._known: collections.OrderedDict[Any, Recording] = collections.OrderedDict()

    def find(
        self, function: Callable[..., Any], args: Any, kwargs: Any, stream: Any
    ) -> tuple[Recording, list[Any]]:
        """The recording for such a call, made now if need be, and the arrays to replay it on."""
        arrays: list[Any] = []
        key: list[Any] = [id(function), stream.ptr, *kwargs]

        def outline(array: Any) -> Any:
            arrays.append(array)
            return array.shape, array.dtype.char

        for value in (*args, *kwargs.values()):
            if type(value) is cupy.ndarray and not context.built:
                key.append(outline(value))
            elif type(value) in ATOMS:
                # As text, so that NaN equals NaN, and -0.0 isn't 0.0.
                key.append((type(value), repr(value)))
            else:
                key.append(_identify(map_arrays(value, outline)))
        if (recording := self._known.get(frozen := tuple(key))) is None:
            if len(self._known) >= _MOST_RECORDINGS:
                runtime.deviceSynchronize()
                self._known.popitem(last=False)
            recording = self._known[frozen] = Recording(function, args, kwargs, stream)
        return recording, arrays


def _identify(value: Any) -> Any:
    for key, built in context.built.items():
        if value is built:
            return key
    return pack(value).digest
