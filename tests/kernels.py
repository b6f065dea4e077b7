"""Kernels that many tests share, with the same arithmetic in NumPy."""

import functools

import numpy as np

import mtc

MIX = """
__global__ void mix(const unsigned* a, const unsigned* b, unsigned salt, unsigned* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a[i] * 1664525u + b[n - 1 - i] * 22695477u + salt + gridDim.x;
}"""


@functools.cache
def mix_kernel(block=32, **options):
    return mtc.kernel(
        MIX,
        block=block,
        grid=lambda n: -(-n // block),
        out={"y": lambda a: a.shape},
        **options,
    )


def mixed(a, b, salt, block=32):
    extra = np.uint32((salt + -(-len(a) // block)) % 2**32)
    return a * np.uint32(1664525) + b[::-1] * np.uint32(22695477) + extra


@functools.cache
def square_kernel(**options):
    source = "__global__ void square(long long x, long long* y) { *y = x * x + 1; }"
    return mtc.kernel(source, block=1, out={"y": ()}, **options)


def words(count, seed=0):
    return np.random.default_rng(seed).integers(2**32, size=count, dtype=np.uint32)


def stencil(step, row, steps):
    """Each cell mixes its neighbours. `step(left, right, salt)` is a call or plain NumPy."""
    for salt in range(steps):
        row = [step(row[i - 1], row[(i + 1) % len(row)], salt) for i in range(len(row))]
    return row


def bytes_downloaded(engine):
    return sum(use["bytes_out"] for use in engine.report().to_dict()["device_use"].values())
