"""What a thread holds while it waits must survive, whatever the compiler makes of the switch."""

import shutil

import numpy as np
import pytest

from mtc.compiler import describe
from tests.compiler.launching import OnCpu

HOLDING = """
__device__ __noinline__ int pass_on(int value) {
  __shared__ int ring[70];
  ring[threadIdx.x] = value;
  __syncthreads();
  return ring[(threadIdx.x + 1) % 70];
}
__global__ void k(const double* x, double* __restrict__ out, int* __restrict__ last) {
  alignas(64) double held[16];
  for (int i = 0; i < 16; ++i) held[i] = x[i] * threadIdx.x;
  *last = threadIdx.x;
  __syncthreads();
  int seen = *last, next = pass_on(threadIdx.x), even = __popc(__ballot_sync(~0u, next % 2));
  for (int i = 0; i < 16; ++i) out[threadIdx.x * 16 + i] = held[i] + seen + next + even;
}"""


@pytest.mark.parametrize("level", ["-O0", "-O3"])
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_values_outlive_a_wait(compiler, level, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CXX", compiler)
    x, out, thread = np.arange(16) / 4, np.zeros((70, 16)), np.arange(70)[:, None]
    assert OnCpu(describe(HOLDING, flags=[level]))(x, out, np.zeros(1, "i4"), block=70) is None
    expected = x * thread + 69 + (thread + 1) % 70 + np.where(thread < 64, 16, 3)
    np.testing.assert_array_equal(out, expected)


def test_parts_of_a_warp_exchange_at_their_own_pace_after_whole_warps_have_returned():
    source = """__global__ void k(int* out) {
      if (threadIdx.x < 32 || threadIdx.x >= 64) return;
      int lane = threadIdx.x % 32, sum = lane;
      unsigned mask = lane % 2 ? 0xaaaaaaaa : 0x55555555;
      for (int round = 0; round <= lane % 2; ++round) sum = __reduce_add_sync(mask, sum);
      out[blockIdx.x * 32 + lane] = __shfl_xor_sync(~0u, sum, 1) + __syncthreads_count(lane < 5);
    }"""
    out = np.zeros(64, np.int32)
    assert OnCpu(describe(source))(out, block=96, grid=2) is None
    assert out.tolist() == [16 * 256 + 5, 240 + 5] * 32
