"""mtc's real wrappers under AMD's compiler, which needs no GPU. Set ROCM_PATH to run these."""

import pytest

from mtc.compiler import EMPTY_PROGRAM, build_for_gpu, describe, hiprtc
from mtc.devices.wrapper import sweeper, wrapper
from mtc.model.errors import CompileError
from tests.compiler.cases import CASES, ON_AMD

pytestmark = pytest.mark.skipif(not hiprtc.toolchain().version, reason="needs hiprtc")


@pytest.mark.parametrize("name", ON_AMD)
def test_features_compile(name):
    program = CASES[name].program()
    code = build_for_gpu(program, wrapper("gpu", program), "gfx90a")
    assert all(symbol.encode() + b"\0" in code for symbol in ["mtc_run", *dict(program.constants)])


@pytest.mark.parametrize("architecture", ["gfx90a", "gfx942", "gfx1100"])
@pytest.mark.parametrize("state", ["", "++calls;"])
def test_every_wrapper_compiles(architecture, state):
    program = describe(f"__device__ int calls; __global__ void k() {{ {state} }}")
    assert b"mtc_run\0" in build_for_gpu(program, wrapper("gpu", program, 1024), architecture)
    assert b"mtc_sweep\0" in build_for_gpu(EMPTY_PROGRAM, sweeper("gpu"), architecture)


def test_inline_ptx_is_refused_by_name():
    program = describe("""__global__ void k() {
        #ifndef MTC_CPU
          asm("membar.gl;");
        #endif
        }""")
    with pytest.raises(CompileError, match="<kernel>:3: error: An AMD GPU can't run inline PTX"):
        build_for_gpu(program, wrapper("gpu", program), "gfx90a")
