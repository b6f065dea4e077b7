"""A million calls of a small ODE solver, beside the same solver in a hand-written Numba loop."""

import numba
import numpy as np

import mtc
from tests.benchmarks.harness import Row, agree, has_gpu, rate

CALLS = 1_000_000


def slope(x, v, damping):
    return v, damping * (1 - x * x) * v - x


def van_der_pol(damping: float, steps: int):
    """Classic Runge-Kutta."""
    x, v, h = 2.0, 0.0, 0.01
    for _ in range(steps):
        x1, v1 = slope(x, v, damping)
        x2, v2 = slope(x + 0.5 * h * x1, v + 0.5 * h * v1, damping)
        x3, v3 = slope(x + 0.5 * h * x2, v + 0.5 * h * v2, damping)
        x4, v4 = slope(x + h * x3, v + h * v3, damping)
        x += h / 6 * (x1 + 2 * x2 + 2 * x3 + x4)
        v += h / 6 * (v1 + 2 * v2 + 2 * v3 + v4)
    return x


def compiled_by(decorate):
    solver = type(van_der_pol)(van_der_pol.__code__, {"slope": decorate(slope), "__name__": "ode"})
    return decorate(solver)


def numba_loop():
    solve = compiled_by(numba.njit)

    @numba.njit(parallel=True)
    def loop(dampings, steps):
        results = np.empty_like(dampings)
        for index in numba.prange(len(dampings)):
            results[index] = solve(dampings[index], steps)
        return results

    return "Numba's parallel loop", loop


CUDA_SOLVER = r"""
extern "C" __global__ void solve(const double* dampings, long long steps, int count,
                                 double* results) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  double x = 2, v = 0, h = 0.01, damping = dampings[index];
  auto pull = [=](double x, double v) { return damping * (1 - x * x) * v - x; };
  for (long long step = 0; step < steps; ++step) {
    double x1 = v, v1 = pull(x, v);
    double x2 = v + 0.5 * h * v1, v2 = pull(x + 0.5 * h * x1, x2);
    double x3 = v + 0.5 * h * v2, v3 = pull(x + 0.5 * h * x2, x3);
    double x4 = v + h * v3, v4 = pull(x + h * x3, x4);
    x += h / 6 * (x1 + 2 * x2 + 2 * x3 + x4);
    v += h / 6 * (v1 + 2 * v2 + 2 * v3 + v4);
  }
  results[index] = x;
}"""


def cuda_kernel():
    """In CUDA C++, since numba-cuda doesn't import beside every NumPy. Copies are timed too."""
    import cupy

    kernel = cupy.RawKernel(CUDA_SOLVER, "solve")

    def launch(dampings, steps):
        results = cupy.empty(len(dampings))
        arguments = cupy.asarray(dampings), steps, np.int32(len(dampings)), results
        kernel((-(-len(dampings) // 128),), (128,), arguments)
        return results.get()

    return "a hand-written CUDA kernel", launch


def measure(device, baseline, steps, **devices):
    name, run = baseline
    solve = mtc.jit(van_der_pol, verify=False)
    dampings = np.linspace(0.1, 2, CALLS)
    theirs, expected = rate(CALLS, lambda: run(dampings, steps))
    with mtc.Engine(progress=False, **devices):
        ours, results = rate(CALLS, lambda: solve.map(dampings, steps).result())
    agree(results + 10, expected + 10, 1e-8)
    work = f"jit on the {device}, {steps:,} Runge-Kutta steps a call"
    return Row(work, ours, "calls/s", name, theirs, at_least=0.8)


def rows():
    yield measure("CPU", numba_loop(), 200, gpus=0)
    for steps in (2000, 50_000) if has_gpu() else ():
        yield measure("GPU", cuda_kernel(), steps, gpus=1)
