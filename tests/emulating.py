"""A test device that runs the GPU's own wrapper and sweep, through the CPU's emulation of CUDA.

Blocks run one after another, so a block that waits for a later one hangs here as it could there.
It checks the tickets, helpers, chores and counters that the CPU back end has no need of.
"""

import ctypes
import dataclasses

from mtc import compiler
from mtc.devices.cpu import Cpu, CpuStream
from mtc.devices.wrapper import sweeper, wrapper

BEFORE = """
static uint3 mtc_block, mtc_grid;
#define mtc_quiet mtc::quiet
"""
FUSED = "#define blockIdx mtc_block\n#define gridDim mtc_grid\n"
# The wrapper's branch for AMD has no inline PTX.
AFTER = """
#undef blockIdx
#undef gridDim
#define __HIPCC_RTC__
#define __shared__ static
static unsigned long long wall_clock64() { static unsigned long long ticks; return ticks += 10; }
"""
LAUNCH = """
extern "C" void launch(const long long* n) {
  mtc::run_grid(dim3(n[0], n[1], n[2]), dim3(n[3], n[4], n[5]), n[6], [=] { %s; });
}"""


def build(program, text, call):
    start = BEFORE + ("" if program.unfusable else FUSED)
    program = dataclasses.replace(program, text=start + program.text, cooperative=True)
    launch = compiler.build_for_cpu(program, AFTER + text + LAUNCH % call).launch
    return lambda *numbers: launch((ctypes.c_int64 * len(numbers))(*numbers))


class Stream(CpuStream):
    def __init__(self):
        call = "mtc_sweep((const mtc_table::Span*)n[7])"
        self.launch = build(compiler.EMPTY_PROGRAM, sweeper("gpu"), call)

    def sweep(self, spans, count, most_pieces):
        self.launch(count, min(most_pieces, 2), 1, 64, 1, 1, 0, spans)


class Kernel:
    def __init__(self, program):
        call = "mtc_run((const mtc_table::Part*)n[7], n[8], n[9], (unsigned*)n[10], n[11])"
        self.run = build(program, wrapper("gpu", program), call)

    def prepare(self, block, shared_bytes):
        return 1

    def launch(self, stream, part, launch, tickets):
        step = (ctypes.c_int64 * 4)(part, launch.first, launch.calls, tickets)
        # A launch in a CUDA graph reads its arguments from memory.
        fused = (ctypes.addressof(step), 0, 0, 0, 0) if launch.first % 2 else (*step, 0)
        steps = launch.steps(part) if launch.grid else [((launch.blocks, 1, 1), fused)]
        for grid, arguments in steps:
            self.run(*grid, *launch.block, launch.shared_bytes, *arguments)


class Emulator(Cpu):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._streams = [Stream()]

    def load(self, program):
        return Kernel(program)
