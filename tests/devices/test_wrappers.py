"""The GPU's wrappers compile wherever NVRTC is installed, with or without a GPU."""

import pytest

from mtc import compiler
from mtc.devices.wrapper import sweeper, wrapper
from tests.benchmarks import workloads
from tests.kernels import MIX

SOURCES = {
    "plain": MIX,
    "barriers": workloads.OPTION,
    "no parameters": "__global__ void nothing() {}",
    "unfusable": "__device__ int calls; __global__ void count(int* y) { *y = ++calls; }",
    "vectors": "__global__ void swap(double2 v, float4* y) { y->x = v.y; }",
}


@pytest.fixture(autouse=True)
def nvrtc():
    if not any(tool.version for tool in compiler.toolchains() if tool.name == "NVRTC"):
        pytest.skip("needs NVRTC")


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_a_wrapper_compiles(source, architecture):
    program = compiler.describe(source)
    for most_threads in (None, 1024):
        text = wrapper("gpu", program, most_threads)
        assert b"mtc_run" in compiler.build_for_gpu(program, text, architecture)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_sweeper_compiles(architecture):
    assert b"mtc_sweep" in compiler.build_for_gpu(
        compiler.EMPTY_PROGRAM, sweeper("gpu"), architecture
    )
