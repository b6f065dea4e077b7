"""Shapes of work that the headline figures don't cover.

With a GPU the baseline is a plain CuPy loop. Without one it is the same call through
ProcessPoolExecutor, with empty functions: a bound that Parsl and Dask stay far below.
"""

import dataclasses
import functools
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import mtc
from tests.benchmarks import workloads
from tests.benchmarks.functions import Point, moved
from tests.benchmarks.harness import Row, agree, has_gpu, rate, timed
from tests.benchmarks.startup import seconds_and_megabytes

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


def raw_kernel(source):
    import cupy

    return cupy, cupy.RawKernel(source, source.split("void ")[1].split("(")[0])


class Cupy:
    """What a CuPy user would write: an allocation and a launch for each call."""

    name = "a CuPy loop"

    def scale(self, factor=0.5, block=128):
        cupy, kernel = raw_kernel(SCALE % factor)

        def scale(x, n):
            y = cupy.empty(n, np.float32)
            x = x if type(x) is cupy.ndarray else cupy.asarray(x)
            kernel((-(-n // block),), (block,), (x, np.int32(n), y))
            return y

        return scale

    def twelve(self):
        cupy, kernel = raw_kernel(TWELVE)

        def twelve(**named):
            y = cupy.empty(1, np.float32)
            kernel((1,), (1,), (*map(np.float32, named.values()), y))
            return y

        return twelve

    def python(self, function):
        return lambda x: function(x.get())

    def values(self, arrays):
        import cupy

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
    for count, target in ((1, None), (100, None), (10_000, 2)):
        name = f"An array of 100 B a call, {count:,} in all"
        yield name, functools.partial(arrays, size=25), count, target
    yield "An array of 10 kB a call", functools.partial(arrays, size=2500), 10_000, 2
    yield "A different size in every call", arrays, 10_000, 2
    for block in (1, 32, 1024):
        shape = functools.partial(arrays, size=32, block=block)
        yield f"Blocks of {block} threads", shape, 10_000, 2
    chain = functools.partial(mixed_kernels, kinds=2, width=1)
    yield "Two kernels along one chain", chain, 10_000, 1
    graph = functools.partial(mixed_kernels, kinds=50, width=499)
    yield "Fifty kernels in one graph", graph, 20_000, 2
    for width in (100, 1000):
        name = f"Kernels alternating with Python tasks, {width:,} wide"
        yield name, functools.partial(with_python, width=width), 20_000, 2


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
        name = f"Arrays of {megabytes} MB, verify=False"
        work = functools.partial(arrays, count=count, size=250_000 * megabytes)
        ours, results = rate(count * megabytes / 1000, work(Ours(verify=False)))
        if has_gpu():
            theirs, expected = rate(count * megabytes / 1000, work(Cupy()))
            agree(results[::1000], expected[::1000])
            yield Row(name, ours, "GB/s", Cupy.name, theirs, 0.9)
        else:
            yield Row(name, ours, "GB/s")


def full_gpu(steps=100_000, blocks=50_000):
    cupy, kernel = raw_kernel(CHURN)

    def plain():
        y = cupy.empty(blocks, np.float32)
        kernel((blocks,), (256,), (np.int32(steps), np.int32(blocks), y))
        return y.get()

    churn = mtc.kernel(CHURN, block=256, grid=lambda n: n, out={"y": lambda n: n}, verify=False)
    theirs, expected = rate(1, plain)
    ours, results = rate(1, lambda: churn(steps, blocks).result())
    agree(results, expected)
    yield Row("One kernel that fills the GPU, verify=False", ours, CALLS, "CuPy", theirs, 0.9)


def round_trip(kind, task, count=1000):
    seconds, results = timed(lambda: [task(x).result() for x in range(count)])
    assert results == list(range(1, 2 * count, 2))
    return Row(f"The round trip of {kind}", 1e6 * seconds / count, "us", at_most=400)


def waiting():
    tiny, total = mtc.kernel(workloads.TINY, block=1, out={"y": ()}), mtc.task(np.sum)
    yield round_trip("a Python call", mtc.task(workloads.tiny))
    yield round_trip("a verified kernel", tiny)
    yield round_trip("a kernel, verify=False", tiny.options(verify=False))
    seconds, result = timed(lambda: total(mtc.gather([tiny(x) for x in range(100_000)])).result())
    assert result == 100_000**2
    yield Row("A fan-in of 100,000", 100_000 / seconds, CALLS)


def script_classes(count=10_000):
    with ProcessPoolExecutor() as pool:
        theirs, expected = rate(count, lambda: list(pool.map(moved, map(Point, range(count)))))

    @dataclasses.dataclass  # Workers can't import it, as they can't a script's.
    class Local:
        x: int

    task = mtc.task(lambda point: Local(point.x + 1))
    ours, results = rate(count, lambda: task.map(map(Local, range(count))).result())
    agree([point.x for point in results], [point.x for point in expected])
    work = "A dataclass of the script's as argument and result"
    return Row(work, ours, CALLS, "ProcessPoolExecutor.map", theirs, 2)


def every_call_overruns(count=100_000):
    source = "__global__ void overrun(int x, int* y) { y[1] = x; }"
    overrun = mtc.kernel(source, block=1, out={"y": 1})
    seconds, errors = timed(lambda: overrun.map(range(count)).exceptions())
    assert len(errors) == count
    return Row(f"Failing {count:,} calls that each write out of bounds", seconds, "s")


def growth():
    works = {
        "map": (10**6, "tiny.map(range({count})).result()"),
        "a future per call": (10**5, "mtc.gather([tiny(x) for x in range({count})]).result()"),
    }
    for name, (count, work) in works.items():
        few, many = (seconds_and_megabytes(work.format(count=n)) for n in (count, 10 * count))
        for unit, less, more in zip(("s", "MB"), few, many, strict=True):
            yield Row(f"{10 * count:,} calls by {name}", more, unit, "a tenth", less, at_most=11)


def rows():
    with mtc.Engine(progress=False):
        yield from small_calls()
        yield from large_calls()
        yield from full_gpu() if has_gpu() else ()
        yield from waiting()
        yield script_classes()
        yield every_call_overruns()
    yield from growth()
