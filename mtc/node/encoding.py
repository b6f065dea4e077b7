"""Orders and replies as frames of bytes, for another process on this machine."""

from __future__ import annotations

import copyreg
import dataclasses
import io
import operator
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mtc.model.arrays import NUMBER_TYPES
from mtc.model.batch import Batch, Column
from mtc.model.blobs import Blob
from mtc.model.indexing import as_slice
from mtc.model.messages import Order, Reply, Run, TaskTiming, Timing
from mtc.model.values import Outputs

_OWN_FRAME_BYTES = 1 << 16


def _array(array: np.ndarray) -> Any:
    """For a small one, several times quicker than NumPy's own reduction."""
    if array.ndim == 1 and array.dtype.kind in "biuf":
        if array.nbytes < _OWN_FRAME_BYTES:
            return np.frombuffer, (array.tobytes(), array.dtype)
        if array.dtype == np.int64 and isinstance(run := as_slice(array), slice):
            return np.arange, (run.start, run.stop)
    return array.__reduce_ex__(5)


def _dtype(dtype: np.dtype[Any]) -> Any:
    return dtype.__reduce__() if dtype.metadata else (np.dtype, (dtype.str,))


def _by_position(kind: Any) -> Callable[[Any], Any]:
    """Pickle's own way names each field, and sets them one by one."""
    values = operator.attrgetter(*(field.name for field in dataclasses.fields(kind)))
    return lambda message: (kind, values(message))


_MESSAGES = (Batch, Column, Order, Outputs, Reply, Run, TaskTiming, Timing)
_REDUCERS: dict[type, Callable[[Any], Any]] = {
    np.ndarray: _array,
    **{type(dtype): _dtype for dtype in NUMBER_TYPES},
    **{kind: _by_position(kind) for kind in _MESSAGES},
}


def encode(message: Any) -> tuple[list[Any], list[Blob]]:
    """The frames, and the blobs that must stay alive until the receiver has decoded them."""
    frames: list[Any] = [None]
    lent: list[Blob] = []

    def lend(blob: Blob) -> Any:
        lent.append(blob)
        return blob.lend()

    def stays_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _OWN_FRAME_BYTES:
            return True
        frames.append(buffer.raw())
        return False

    file = io.BytesIO()
    pickler = pickle.Pickler(file, 5, buffer_callback=stays_inline)
    pickler.dispatch_table = {**copyreg.dispatch_table, **_REDUCERS, Blob: lend}
    pickler.dump(message)
    frames[0] = file.getvalue()
    return frames, lent


def decode(frames: Sequence[Any]) -> Any:
    return pickle.loads(frames[0], buffers=frames[1:])
