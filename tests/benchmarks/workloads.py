"""The kernels that the benchmarks time. Each is valid as it stands for CuPy and for mtc."""

import numpy as np

# One block of 128 threads prices an Asian option. On an H100 it takes about 40 us at 256 steps.
OPTION = r"""
extern "C" __global__ void option(float strike, float volatility, int seed, int steps,
                                  float* price) {
  __shared__ float payoffs[128];
  unsigned state = 2654435761u * (seed * 128 + threadIdx.x + 1);
  float level = 100, sum = 0, dt = 1.0f / steps;
  for (int step = 0; step < steps; ++step) {
    state = state * 1664525u + 1013904223u;
    float radius = sqrtf(-2 * logf(((state >> 8) + 1) / 16777216.0f));
    state = state * 1664525u + 1013904223u;
    float normal = radius * cosf(6.2831853f * (state >> 8) / 16777216.0f);
    level *= expf((0.05f - 0.5f * volatility * volatility) * dt + volatility * sqrtf(dt) * normal);
    sum += level;
  }
  payoffs[threadIdx.x] = fmaxf(sum / steps - strike, 0);
  __syncthreads();
  for (int half = 64; half; half /= 2) {
    if (threadIdx.x < half) payoffs[threadIdx.x] += payoffs[threadIdx.x + half];
    __syncthreads();
  }
  if (threadIdx.x == 0) *price = payoffs[0] / 128;
}"""

# The same, fused by hand: block i is call i.
FUSED_OPTION = (
    OPTION.replace('extern "C" __global__', "__device__ __forceinline__")
    + r"""
extern "C" __global__ void fused(const float* strike, float volatility, int steps, float* price) {
  option(strike[blockIdx.x], volatility, blockIdx.x, steps, price + blockIdx.x);
}"""
)

SMOOTH = r"""
extern "C" __global__ void smooth(const float* left, const float* here, const float* right,
                                  float* y) {
  int i = threadIdx.x;
  y[i] = 0.25f * left[i] + 0.5f * here[i] + 0.25f * right[i] + 1;
}"""

LINK = r"""
extern "C" __global__ void link(const float* x, float add, float* y) {
  y[threadIdx.x] = 0.5f * x[threadIdx.x] + add;
}"""

# Free of barriers. BODY is shared with the plain C++ loop that it is compared with.
LOGISTIC_BODY = """
  float x = (i + 1) / 65.0f;
  for (int step = 0; step < steps; ++step) x = rate * x * (1 - x);
  y[i] = x;
"""
LOGISTIC = (
    "__global__ void logistic(float rate, int steps, float* y) { int i = threadIdx.x;"
    + LOGISTIC_BODY
    + "}"
)

TINY = "__global__ void tiny(int x, int* y) { *y = 2 * x + 1; }"


def tiny(x):
    return 2 * x + 1


def strikes(count):
    return np.linspace(80, 120, count, dtype=np.float32)


def smooth_rows(smooth, row, steps):
    for _ in range(steps):
        row = [
            smooth(*three) for three in zip([row[-1], *row], row, [*row[1:], row[0]], strict=False)
        ]
    return row


def nine_operations(x, scale):
    y = x * scale
    y = y + 1
    y = y * y
    y = y - x
    y = abs(y)
    y = y**0.5
    y = y / 3
    y = y + x
    return y * 0.5
