"""`mtc.texture`: an array and the way to sample it, laid out as texture.h reads them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

_ADDRESSES = ("wrap", "clamp", "mirror", "border")
_FILTERS = ("point", "linear")
_ELEMENTS = ("float32", "int8", "uint8", "int16", "uint16", "int32", "uint32")
_LONGEST_AXIS = 2**29
_HEADER = np.dtype(
    [("size", "i4", 3), ("address", "u1", 3)]
    + [(name, "u1") for name in ("axes", "channels", "element", "linear", "normalized")]
    + [("unused", "u1", 12)]
)
# What a texture parameter points to. No ordinary array converts to it.
TEXTURE = np.dtype([("made_by_mtc_texture", "u1", _HEADER.itemsize)])


def texture(
    array: Any,
    *,
    channels: int = 1,
    address: str | Sequence[str] = "clamp",
    filter: str = "point",
    normalized: bool = False,
) -> np.ndarray[Any, Any]:
    """The argument for a kernel's `cudaTextureObject_t` or texture reference.

    The array's axes are `[z, y, x]`, or fewer, and then the channels if there are 2 or 4.
    `address` is one mode, or one for each axis from x on. With `normalized`, coordinates run from
    0 to 1.
    """
    texels = np.asarray(array)
    if texels.dtype.name in ("float16", "float64"):
        texels = texels.astype(np.float32)
    if texels.dtype.name not in _ELEMENTS:
        raise TypeError(
            f"A texture holds floats or integers of up to 32 bits, not {texels.dtype}. "
            "Convert the array with astype."
        )
    size = _size(texels.shape, channels)
    modes = [address] * len(size) if isinstance(address, str) else list(address)
    if len(modes) != len(size) or not set(modes) <= set(_ADDRESSES):
        raise ValueError(f"address is one of {_ADDRESSES}, or one for each axis, not {address!r}.")
    if {"wrap", "mirror"} & set(modes) and not normalized:
        raise ValueError(
            "A texture wraps or mirrors only with normalized=True. Without it CUDA clamps, "
            'so give address="clamp".'
        )
    if filter not in _FILTERS:
        raise ValueError(f"filter is one of {_FILTERS}, not {filter!r}.")

    packed = np.zeros(1 - -texels.nbytes // TEXTURE.itemsize, TEXTURE)
    packed[:1].view(_HEADER)[0] = (
        (*size, 1, 1)[:3],
        (*map(_ADDRESSES.index, modes), 0, 0)[:3],
        len(size),
        channels,
        _ELEMENTS.index(texels.dtype.name),
        filter == "linear",
        bool(normalized),
        0,
    )
    packed[1:].view(texels.dtype.name)[: texels.size] = texels.ravel()
    return packed


def _size(shape: tuple[int, ...], channels: int) -> tuple[int, ...]:
    """The number of texels along each axis, from x on."""
    if channels not in (1, 2, 4):
        raise ValueError(f"A texture has 1, 2 or 4 channels, not {channels!r}.")
    if channels > 1 and shape[-1:] != (channels,):
        raise ValueError(f"The last axis of shape {shape} should hold the {channels} channels.")
    size = shape[::-1][channels > 1 :]
    if not 1 <= len(size) <= 3 or not all(0 < length <= _LONGEST_AXIS for length in size):
        raise ValueError(
            f"A texture has one to three axes of 1 to {_LONGEST_AXIS:,} texels, "
            f"but the array has shape {shape}."
        )
    return size
