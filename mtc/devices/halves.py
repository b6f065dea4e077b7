"""Streams confined to disjoint sets of multiprocessors (CUDA's green contexts)."""

from __future__ import annotations

from typing import Any

import cupy

if not cupy.cuda.runtime.is_hip:  # An installation for AMD has no such package.
    from cuda.bindings import driver

URGENT = -1  # A stream's priority: its blocks take the next free places on the device.
_FIRST_VERSION = 12050  # The first with cuGreenCtxStreamCreate.
_STEP = 8  # Multiprocessors are handed out in groups of this many.


class _Handle:
    def __init__(self, handle: Any) -> None:
        self._handle = int(handle)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise cupy.cuda.driver.CUDADriverError(int(status))
    return results[0] if len(results) == 1 else results


def _confined_context(resource: Any) -> Any:
    description = _call(driver.cuDevResourceGenerateDesc, [resource], 1)
    flags = driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
    return _call(driver.cuGreenCtxCreate, description, _call(driver.cuDeviceGet, 0), flags)


def _stream(context: Any, priority: int = 0) -> Any:
    flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
    handle = _call(driver.cuGreenCtxStreamCreate, context, flags, priority)
    return cupy.cuda.Stream.from_external(_Handle(handle))


def confined_streams(resource: Any, count: int) -> list[Any]:
    context = _confined_context(resource)
    return [_stream(context) for _ in range(count)]


def split(count: int | None = None) -> tuple[Any, Any] | None:
    """`count` multiprocessors, by default half, and the rest; None if the card can't split."""
    if cupy.cuda.runtime.is_hip or _call(driver.cuDriverGetVersion) < _FIRST_VERSION:
        return None
    kind = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    whole = _call(driver.cuDeviceGetDevResource, _call(driver.cuDeviceGet, 0), kind)
    count = count or whole.sm.smCount // (2 * _STEP) * _STEP
    if not count:
        return None
    parts, _, rest = _call(driver.cuDevSmResourceSplitByCount, 1, whole, 0, count)
    return parts[0], rest


def split_streams(slots: int) -> list[list[tuple[Any, Any]]]:
    """For each half and slot, a usual and an urgent stream.

    Where there are none, replicas share a place and reports say so.
    """
    try:
        contexts = map(_confined_context, split() or ())
        return [[(_stream(c), _stream(c, URGENT)) for _ in range(slots)] for c in contexts]
    except cupy.cuda.driver.CUDADriverError:  # Such as under MPS, or on an old card.
        return []
