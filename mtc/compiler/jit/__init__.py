"""From a Python function to a kernel, and to code for the CPU or a GPU.

Numba turns the function into LLVM IR once, in the driver. Each worker then makes machine code of
that IR for its own device, so a function means the same everywhere.
"""
