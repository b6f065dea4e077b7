"""Checksums of Python results, and bit flips in them.

A result may speak for itself through `__mtc_checksum__()` and `__mtc_flip__(choice)`, as the
files of a command do.
"""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np
import xxhash

from mtc.model.arrays import host_bytes, on_device
from mtc.model.packing import Packed


def checksum(packed: Any) -> int:
    if type(packed) is not Packed:
        return xxhash.xxh3_64_intdigest(pickle.dumps(packed, 5))
    digest = xxhash.xxh3_64()
    for data in (packed.data, *packed.buffers):
        digest.update(host_bytes(data).data)
    return digest.intdigest()


def flipped(value: Any, choice: int) -> Any:
    """A copy with one bit changed in the first number or text found, or None if there is none."""
    if hasattr(type(value), "__mtc_flip__"):
        return value.__mtc_flip__(choice)
    if isinstance(value, bool):
        return None  # Two flips would always agree.
    if type(value) is int:
        return value ^ 1 << choice % 32
    if type(value) in (float, complex):
        return flipped(np.asarray(value), choice).item()
    if type(value) in (bytes, str) and value:
        codes = list(value) if isinstance(value, bytes) else list(map(ord, value))
        codes[choice // 7 % len(codes)] ^= 1 << choice % 7
        return bytes(codes) if isinstance(value, bytes) else "".join(map(chr, codes))
    if isinstance(value, np.ndarray | np.generic) or on_device(value):
        return _flipped_array(value, choice)
    if isinstance(value, list | tuple | dict):
        for key in value if isinstance(value, dict) else range(len(value)):
            if (item := flipped(value[key], choice)) is not None:
                return _replaced(value, key, item)
    return None


def _flipped_array(value: Any, choice: int) -> Any:
    if getattr(value.dtype, "kind", "O") not in "iufc" or not value.size:
        return None
    copy = value.copy(order="C") if on_device(value) else np.array(value, order="C")
    bit = choice % (8 * copy.nbytes)
    copy.reshape(-1).view(np.uint8)[bit // 8] ^= 1 << bit % 8
    return copy[()] if isinstance(value, np.generic) else copy


def _replaced(container: Any, key: Any, item: Any) -> Any:
    copy = list(container) if isinstance(container, tuple) else container.copy()
    copy[key] = item
    if isinstance(container, tuple):
        return container._make(copy) if hasattr(container, "_make") else tuple(copy)
    return copy
