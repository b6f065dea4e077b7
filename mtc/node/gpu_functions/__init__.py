"""Runs CuPy and PyTorch functions on a GPU's slots, with their arrays on the device."""

from mtc.node.gpu_functions.runner import GpuFunctions

__all__ = ["GpuFunctions"]
