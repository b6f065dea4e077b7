"""Shapes of work that the headline figures don't cover.

With a GPU the baseline is a plain CuPy loop. Without one it is the same call through
ProcessPoolExecutor, with empty functions: a bound that Parsl and Dask stay far below.
"""

import functools
import itertools
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import mtc
from tests.benchmarks import workloads
from tests.benchmarks.harness import Row, agree, has_gpu, rate, timed

CALLS = "calls/s"
NAMES = "abcdefghijkl"
TWELVE = (
    f'extern "C" __global__ void twelve({", ".join(f"float {name}" for name in NAMES)}, float* y)'
    f"{{ *y = {' + '.join(NAMES)}; }}"
)
SCALE = """extern "C" __global__ void scale(const float* x, int n, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = %s * x[i] + 1;
}"""
CHURN = """extern "C" __global__ void churn(int steps, int n, float* y) {
  float x = blockIdx.x * 1e-6f + threadIdx.x * 1e-4f;
  for (int step = 0; step < steps; ++step) x = 2.9f * x * (1 - x);
  if (threadIdx.x == 0) y[blockIdx.x] = x;
}"""


class Plain:
    """What a CuPy user would write: a launch for each call, on one of several streams."""

    def __init__(self, source, block, grid, shape, streams=1):
        import cupy

        self.cupy, self.block, self.grid, self.shape = cupy, block, grid, shape
        self.kernel = cupy.RawKernel(source, source.split("void ")[1].split("(")[0])
        self.streams = itertools.cycle(
            [cupy.cuda.Stream() for _ in range(streams)] if streams > 1 else [None]
        )

    def __call__(self, *arguments):
        cupy, n = self.cupy, arguments[-1]
        y = cupy.empty(self.shape(n), np.float32)
        arguments = [_TYPES.get(type(x), cupy.asarray)(x) for x in arguments]
        self.kernel((self.grid(n),), (self.block,), (*arguments, y), stream=next(self.streams))
        return y


_TYPES = {int: np.int32, float: np.float32}


class Cupy:
    name = "a CuPy loop"

    def scale(self, factor=0.5, block=128):
        return Plain(SCALE % factor, block, lambda n: -(-n // block), int)

    def twelve(self):
        plain = Plain(TWELVE, 1, lambda _: 1, lambda _: 1, streams=8)
        return lambda **named: plain(*named.values())

    def python(self, function):
        return lambda x: function(x.get())

    def values(self, arrays):
        import cupy

        cupy.cuda.runtime.deviceSynchronize()
        return cupy.concatenate([cupy.asarray(array) for array in arrays]).get()


class Ours:
    def __init__(self, **options):
        self.options = options

    def scale(self, factor=0.5, block=128):
        grid = lambda n: -(-n // block)  # noqa: E731
        return mtc.kernel(
            SCALE % factor, block=block, grid=grid, out={"y": lambda n: n}, **self.options
        )

    def twelve(self):
        return mtc.kernel(TWELVE, block=1, out={"y": 1})

    def python(self, function):
        return mtc.task(function)

    def values(self, futures):
        rows = mtc.gather(futures).result()
        return rows.ravel() if isinstance(rows, np.ndarray) else np.concatenate(rows)


def twelve_keywords(way, count):
    twelve, fixed = way.twelve(), dict.fromkeys(NAMES[1:], 1.0)
    return lambda: way.values([twelve(a=float(x), **fixed) for x in range(count)])


def arrays(way, count, size=None, block=128):
    scale, rng = way.scale(block=block), np.random.default_rng(0)
    inputs = [rng.random(size or 1 + n % 500, np.float32) for n in range(count)]
    return lambda: way.values([scale(x, len(x)) for x in inputs])


def mixed_kernels(way, count, kinds, width):
    scales = [way.scale(factor=kind / 64) for kind in range(kinds)]

    def work():
        row = [np.ones(32, np.float32)] * width
        for call in range(count):
            row[call % width] = scales[call % kinds](row[call % width], 32)
        return way.values(row)

    return work


def with_python(way, count, width=100):
    scale, negate = way.scale(), way.python(np.negative)

    def work():
        row = [np.ones(32, np.float32)] * width
        for _ in range(count // width // 2):
            row = [negate(scale(x, 32)) for x in row]
        return way.values(row)

    return work


def shapes():
    """Each with its calls, and the ratio that it should reach."""
    yield "Twelve arguments by keyword", twelve_keywords, 20_000, 2
    for count in (1, 100, 10_000):
        yield (
            f"An array of 100 B a call, {count:,} in all",
            functools.partial(arrays, size=25),
            count,
            2 * (count > 100) or None,
        )
    yield "An array of 10 kB a call", functools.partial(arrays, size=2500), 10_000, 2
    yield "A different size in every call", arrays, 10_000, 2
    for block in (1, 32, 1024):
        yield (
            f"Blocks of {block} threads",
            functools.partial(arrays, size=32, block=block),
            10_000,
            2,
        )
    yield (
        "Two kernels along one chain",
        functools.partial(mixed_kernels, kinds=2, width=1),
        10_000,
        1,
    )
    yield (
        "Fifty kernels in one graph",
        functools.partial(mixed_kernels, kinds=50, width=499),
        20_000,
        2,
    )
    yield "Kernels alternating with Python tasks", with_python, 10_000, 2


def pool_rate():
    with ProcessPoolExecutor() as pool:
        return rate(
            5000,
            lambda: [f.result() for f in [pool.submit(workloads.tiny, x) for x in range(5000)]],
        )[0]


def small_calls():
    pool = None if has_gpu() else pool_rate()
    for name, shape, count, target in shapes():
        ours, results = rate(count, shape(Ours(), count))
        if pool:
            yield Row(name, ours, CALLS, "ProcessPoolExecutor.submit", pool, target)
        else:
            theirs, expected = rate(count, shape(Cupy(), count))
            agree(results, expected, 1e-6)
            yield Row(name, ours, CALLS, Cupy.name, theirs, target)


def large_calls():
    for megabytes, count in ((1, 200), (100, 4)):
        name, work = (
            f"Arrays of {megabytes} MB, verify=False",
            functools.partial(arrays, count=count, size=250_000 * megabytes),
        )
        ours, results = rate(count * megabytes / 1000, work(Ours(verify=False)))
        if has_gpu():
            theirs, expected = rate(count * megabytes / 1000, work(Cupy()))
            agree(results[::1000], expected[::1000])
            yield Row(name, ours, "GB/s", Cupy.name, theirs, 0.9)
        else:
            yield Row(name, ours, "GB/s")
    if has_gpu():
        plain = Plain(CHURN, 256, int, int)
        churn = mtc.kernel(CHURN, block=256, grid=lambda n: n, out={"y": lambda n: n}, verify=False)
        theirs, expected = rate(1, lambda: plain(20_000, 50_000).get())
        ours, results = rate(1, lambda: churn(20_000, 50_000).result())
        agree(results, expected)
        yield Row(
            "One kernel that fills the GPU, verify=False", ours, CALLS, "plain CuPy", theirs, 0.9
        )


def growth():
    tiny, total = mtc.kernel(workloads.TINY, block=1, out={"y": ()}), mtc.task(np.sum)
    seconds, _ = timed(lambda: [tiny(x).result() for x in range(1000)])
    yield Row("One kernel call's round trip", 1000 * seconds, "us", at_most=400)
    seconds, result = timed(lambda: total(mtc.gather([tiny(x) for x in range(100_000)])).result())
    assert result == 100_000**2
    yield Row("A fan-in of 100,000", 100_000 / seconds, CALLS)
    works = {
        "map": (10**6, lambda count: tiny.map(range(count)).result()),
        "future per call": (
            10**5,
            lambda count: mtc.gather([tiny(x) for x in range(count)]).result(),
        ),
    }
    for name, (count, work) in works.items():
        few, many = (timed(functools.partial(work, n))[0] for n in (count, 10 * count))
        yield Row(f"{10 * count:,} calls by {name}", many, "s", "a tenth of them", few, at_most=11)
    if not has_gpu():
        option = mtc.kernel(workloads.OPTION, block=128, out={"price": ()})
        calls, _ = rate(
            4000, lambda: option.map(workloads.strikes(4000), 0.2, range(4000), 1).result()
        )
        yield Row("A reduction over 128 threads, with eight barriers", calls, CALLS)


def rows():
    with mtc.Engine(progress=False):
        yield from small_calls()
        yield from large_calls()
        yield from growth()
