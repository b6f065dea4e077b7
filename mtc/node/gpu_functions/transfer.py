"""Moves the arrays inside Python values to the device and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cupy

from mtc.devices.backend import Backend, drain
from mtc.model.arrays import Arrays, is_numeric, on_device
from mtc.model.atoms import ATOMS
from mtc.model.blobs import freeze
from mtc.model.indexing import ints
from mtc.model.packing import Inline, Packed, pack, unpack
from mtc.model.values import Objects, Outputs, Values
from mtc.node.context import context
from mtc.node.kernels.series import stepped
from mtc.node.kernels.table import Operation, Span, Table, aligned


def is_array(value: Any) -> bool:
    return type(value) is cupy.ndarray or is_numeric(value)


def map_arrays(value: Any, change: Callable[[Any], Any]) -> Any:
    """Change the arrays in nested lists, tuples and dicts. What `per_worker` built stays."""
    kind = type(value)
    if kind in ATOMS or any(value is built for built in context.built.values()):
        return value
    if is_array(value):
        return change(value)
    if kind is dict:
        return {key: map_arrays(item, change) for key, item in value.items()}
    if kind is list or isinstance(value, tuple):
        items = [map_arrays(item, change) for item in value]
        return value._make(items) if hasattr(value, "_make") else kind(items)
    return value


def rows_of(stack: Any) -> list[Any]:
    """A contiguous array's rows, made three times as fast as by indexing.

    Each is aligned, or cuFFT would refuse it. CuPy makes up for that only along one axis.
    """
    count, shape, dtype = len(stack), stack.shape[1:], stack.dtype
    if not stack.size:
        return list(stack)
    step = aligned(stack.nbytes // count)
    if count > 1 and count * step > stack.nbytes:
        padded = cupy.ndarray((count, step // dtype.itemsize), dtype)
        padded[:, : stack.size // count] = stack.reshape(count, -1)
        stack = padded
    first = stack.data
    return [cupy.ndarray(shape, dtype, first + at) for at in range(0, count * step, step)]


def arrays_in(value: Any) -> list[Any]:
    found: list[Any] = []
    map_arrays(value, found.append)
    return found


def received(item: Any) -> Any:
    """A result from the device as its consumer must see it, wherever the bundle was cut.

    Scalars, and arrays inside other objects, arrive as NumPy's from another bundle, so here too.
    """
    value = unpack(item)
    on_gpu = [array for array in arrays_in(value) if type(array) is cupy.ndarray]
    hidden = type(item) is Packed and sum(map(on_device, item.attached)) != len(on_gpu)
    return unpack(item_to_host(item)) if hidden or not all(x.shape for x in on_gpu) else value


def as_cupy(value: Any) -> Any:
    """A CuPy view of any library's array on the device, or None for other values."""
    if type(value) is cupy.ndarray:
        return value
    if not on_device(value) or not getattr(value, "is_cuda", True):
        return None
    return cupy.asarray(value.detach() if hasattr(value, "detach") else value)


def item_to_host(item: Any) -> Any:
    """A packed result without device arrays."""
    if type(item) is cupy.ndarray:
        return pack(item.get()[()])
    if type(item) is Packed and item.attached:
        return item._replace(
            attached=tuple(Inline(item_to_host(x)) if on_device(x) else x for x in item.attached)
        )
    return item


def values_to_host(values: Values, backend: Backend) -> Values:
    if isinstance(values, Outputs):
        return values.detached() if any(on_device(a.data) for a in values.arrays) else values
    items = values.items
    if set(map(type, items)) != {cupy.ndarray} or len({(x.shape, x.dtype) for x in items}) > 1:
        return Objects([item_to_host(item) for item in items])
    # One gather and one copy, where a copy each would cost more than a small call.
    count, each = len(items), items[0].nbytes
    stream, table = backend.streams()[0], Table()
    packed, host = backend.allocate(count * each), backend.pinned(count * each)
    sources = ints([item.data.ptr for item in items])
    span = Span(Operation.COPY, count, sources, each, stepped(packed.address, each, count))
    table.run_once([span], backend, stream)
    stream.download(host, packed.address)
    drain(stream)
    return Outputs(("",), (Arrays(items[0].dtype, freeze(host), count, [items[0].shape]),))
