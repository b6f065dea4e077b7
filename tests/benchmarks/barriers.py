"""Kernels whose threads wait for each other, on the CPU, where each thread is a fiber."""

import functools

import numpy as np

import mtc
from tests.benchmarks.harness import Row, agree, rate

TREE = """__global__ void tree(int call, const float* x, float* y) {
  __shared__ float sums[1024];
  sums[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  for (int half = blockDim.x / 2; half; half /= 2) {
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    __syncthreads();
  }
  if (threadIdx.x == 0) *y = sums[0];
}"""
SHUFFLES = """__global__ void shuffles(int call, const float* x, float* y) {
  float sum = x[threadIdx.x];
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) atomicAdd((int*)y, (int)sum);
  __syncthreads();
  if (threadIdx.x == 0) *y = *(int*)y;
}"""
IN_STEP = """__global__ void in_step(int call, const float* x, float* y) {
  __shared__ volatile float sums[32];
  sums[threadIdx.x] = x[threadIdx.x];
  for (int half = 16; half; half /= 2) {
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) *y = sums[0];
}"""
PRODUCT = """__global__ void product(int call, const float* x, float* y) {
  __shared__ float left[16][16], right[16][16];
  int t = threadIdx.x, row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + t;
  float sum = 0;
  for (int start = 0; start < 64; start += 16) {
    left[threadIdx.y][t] = x[row * 64 + start + t];
    right[threadIdx.y][t] = x[(start + threadIdx.y) * 64 + column];
    __syncthreads();
    for (int k = 0; k < 16; ++k) sum += left[threadIdx.y][k] * right[k][t];
    __syncthreads();
  }
  y[row * 64 + column] = sum;
}"""
X = np.arange(64 * 64, dtype=np.float32) % 7


def cases():
    """Each with its source, block, grid and result."""
    for block in (32, 128, 1024):
        yield f"A sum over {block} threads, by barriers", TREE, block, 1, X[:block].sum()
    for block in (32, 128, 1024):
        yield f"A sum over {block} threads, by shuffles", SHUFFLES, block, 1, X[:block].sum()
    yield "A sum over a warp, through volatile memory", IN_STEP, 32, 1, X[:32].sum()
    square = X.reshape(64, 64)
    yield "A tiled product of 64 x 64 matrices", PRODUCT, (16, 16), (4, 4), square @ square


def results_of(kernel, count):
    return kernel.partial(x=X).map(range(count)).result()


def rows():
    with mtc.Engine(gpus=0, progress=False):
        for name, source, block, grid, expected in cases():
            kernel = mtc.kernel(source, block=block, grid=grid, out={"y": expected.shape})
            count = 5_000_000 // int(np.prod(block) * np.prod(grid))
            calls, results = rate(count, functools.partial(results_of, kernel, count))
            agree(results, [expected] * count)
            yield Row(name, calls, "calls/s")
