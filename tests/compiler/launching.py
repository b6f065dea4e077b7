"""The least wrappers that call a kernel, for testing the compiler without an engine."""

import ctypes

import numpy as np

from mtc.compiler import build_for_cpu


def call_of(program):
    count = len(program.parameters)
    arguments = ", ".join(f"*(mtc_parameter_{i}*)mtc_arguments[{i}]" for i in range(count))
    return f"{program.entry}({arguments});"


def gpu_wrapper(program):
    return f"""extern "C" __global__ void __launch_bounds__(256) mtc_run(void** mtc_arguments) {{
      mtc_block = mtc_grid = make_uint3(1, 1, 1);
      mtc_quiet = !mtc_arguments;
      __syncthreads();
      {call_of(program)}
    }}"""


def cpu_wrapper(program):
    return f"""extern "C" const char* mtc_run(void** mtc_arguments, unsigned* mtc_shape) {{
      dim3 mtc_grid(mtc_shape[0], mtc_shape[1], mtc_shape[2]);
      dim3 mtc_block(mtc_shape[3], mtc_shape[4], mtc_shape[5]);
      mtc::quiet = mtc_shape[7];
      auto mtc_body = [=] {{ {call_of(program)} }};
      int mtc_failed = mtc::run_grid(mtc_grid, mtc_block, mtc_shape[6], mtc_body);
      return mtc_failed ? mtc::fault_text() : nullptr;
    }}"""


class OnCpu:
    """Calls a program with NumPy arrays, and returns the fault's text or None."""

    def __init__(self, program):
        self.program = program
        self.library = build_for_cpu(program, cpu_wrapper(program))
        self.library.mtc_run.restype = ctypes.c_char_p

    def __call__(self, *values, grid=1, block=1, shared_bytes=0, quiet=False):
        held = [
            np.array(value.ctypes.data) if each.pointer else np.array(value, each.dtype.base)
            for value, each in zip(values, self.program.parameters, strict=True)
        ]
        addresses = np.array([value.ctypes.data for value in held], np.uintp)
        sizes = [[*np.atleast_1d(size), 1, 1][:3] for size in (grid, block)]
        shape = np.array([*sizes[0], *sizes[1], shared_bytes, quiet], np.uint32)
        fault = self.library.mtc_run(addresses.ctypes, shape.ctypes)
        return fault and fault.decode()
