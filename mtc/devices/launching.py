"""Launches a wrapper on a GPU. CuPy's `Function` takes twice as long, to look at each argument."""

from __future__ import annotations

import ctypes
import struct

from cupy.cuda import driver

from mtc.model.arrays import Shape

_MOST_ARGUMENTS = 5

# The driver copies the arguments at each launch, and only the worker's main thread launches.
_values = (ctypes.c_int64 * _MOST_ARGUMENTS)()
_pointers = (ctypes.c_void_p * _MOST_ARGUMENTS)(
    *(ctypes.addressof(_values) + 8 * index for index in range(_MOST_ARGUMENTS))
)
_ARGUMENTS = ctypes.addressof(_pointers)
_STORE = [struct.Struct(f"{count}q").pack_into for count in range(_MOST_ARGUMENTS + 1)]


def launch_grid(
    function: int,
    grid: Shape,
    block: Shape,
    shared_bytes: int,
    stream: int,
    arguments: tuple[int, ...],
    together: bool = False,
) -> None:
    """Every argument is 64 bits wide. With `together`, the blocks may wait for each other."""
    _STORE[len(arguments)](_values, 0, *arguments)
    if together:
        driver.launchCooperativeKernel(function, *grid, *block, shared_bytes, stream, _ARGUMENTS)
    else:
        driver.launchKernel(function, *grid, *block, shared_bytes, stream, _ARGUMENTS, 0)
