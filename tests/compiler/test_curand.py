"""The CPU's cuRAND against NVIDIA's own header, which also compiles for the host."""

import ctypes
import subprocess

import numpy as np
import pytest

import mtc
from mtc.compiler import describe, nvrtc
from tests.compiler.launching import OnCpu

DRAWS = """
void draw(unsigned long long seed, unsigned long long far, double* out) {
  curandState xorwow;
  curandStatePhilox4_32_10_t philox;
  auto common = [&](auto* state) {
    curand_init(seed, far, far + 3, state);
    for (int round = 0; round < 3; ++round) {
      *out++ = curand(state);
      *out++ = curand_uniform(state);
      *out++ = curand_normal(state);
      *out++ = curand_uniform_double(state);
      *out++ = curand_normal_double(state);
      *out++ = curand_log_normal(state, 1, 0.5);
      *out++ = curand_normal2(state).y;
      skipahead(6, state);
    }
    *out++ = sizeof *state;
  };
  common(&xorwow);
  common(&philox);
  *out++ = curand4(&philox).w;
  *out++ = curand_uniform4(&philox).z;
  *out++ = curand_normal4(&philox).w;
  *out++ = curand_uniform2_double(&philox).y;
}"""


@pytest.mark.skipif(not nvrtc.toolchain().version, reason="needs cuRAND's headers")
def test_the_cpu_draws_what_curand_draws(tmp_path):
    host = "#define QUALIFIERS static inline\n#include <cmath>\n#include <cuda_runtime.h>\n"
    folders = [f"-I{folder}" for folder in nvrtc.include_directories()[1:]]
    subprocess.run(
        ["c++", "-xc++", "-shared", "-fPIC", *folders, "-", "-o", tmp_path / "real.so"],
        input=f'{host}#include <curand_kernel.h>\nextern "C" {DRAWS}'.encode(),
        check=True,
    )
    real = ctypes.CDLL(str(tmp_path / "real.so")).draw
    ours = OnCpu(describe(f"__global__ {DRAWS}"))
    for seed, far in [(0, 0), (1234, 77), (2**63 + 5, 2**64 - 9)]:
        expected, out = np.zeros((2, 48))
        real(ctypes.c_uint64(seed), ctypes.c_uint64(far), expected.ctypes)
        ours(seed, far, out)
        assert expected.all()
        np.testing.assert_allclose(out, expected, rtol=0, atol=2e-5)


def test_states_pass_whole_between_kernels_whatever_the_source_names_its_members(engine):
    source = """
        struct Particle { float d; };
        __global__ void seed(curandState* state) { Particle p; curand_init(1, 2, 0, state); }
        __global__ void draw(curandState* state, unsigned* out) {
          curandState fresh;
          curand_init(1, 2, 0, &fresh);
          *out = curand(state) == curand(&fresh);
        }"""
    state = mtc.kernel(source, "seed", block=1, out={"state": 1})().result()
    assert state.dtype.names == ("bytes",)
    draw = mtc.kernel(source, "draw", block=1, inout="state", out={"out": ()})
    assert draw(state).result().out == 1
