"""Messages between a node and its workers, as ZeroMQ frames."""

from __future__ import annotations

import copyreg
import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from mtc.model.blobs import Blob

READY = b"ready"  # From a worker that has opened its device.
RECEIVED = b"received"  # To a worker: the blobs of its oldest reply that had any are now open here.
_OWN_FRAME_BYTES = 1 << 16


def _small_array(array: np.ndarray) -> Any:
    """Several times quicker than NumPy's own reduction, which dominates a short message."""
    if array.ndim == 1 and array.nbytes < _OWN_FRAME_BYTES and array.dtype.kind in "biuf":
        return np.frombuffer, (array.tobytes(), array.dtype.str)
    return array.__reduce_ex__(5)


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
    pickler.dispatch_table = {**copyreg.dispatch_table, Blob: lend, np.ndarray: _small_array}
    pickler.dump(message)
    frames[0] = file.getvalue()
    return frames, lent


def decode(frames: Sequence[Any]) -> Any:
    return pickle.loads(frames[0].buffer, buffers=[frame.buffer for frame in frames[1:]])
