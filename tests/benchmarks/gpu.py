"""Small kernels on a GPU, beside plain CuPy. Times run from the first call to results in NumPy."""

import numpy as np

import mtc
from tests.benchmarks import workloads
from tests.benchmarks.harness import Row, agree, has_gpu, rate
from tests.benchmarks.startup import first_result

STEPS = 256
CALLS = "calls/s"


def stream_loop(cupy, count, stream_count):
    kernel = cupy.RawKernel(workloads.OPTION, "option")
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(stream_count)]
    volatility, steps, strikes = np.float32(0.2), np.int32(STEPS), workloads.strikes(200_000)
    seeds = np.arange(count, dtype=np.int32)

    def work():
        prices = cupy.empty(count, np.float32)
        base = prices.data.ptr
        for i, (strike, seed) in enumerate(zip(strikes, seeds, strict=False)):
            arguments = (strike, volatility, seed, steps, base + 4 * i)
            kernel((1,), (128,), arguments, stream=streams[i % stream_count])
        cupy.cuda.runtime.deviceSynchronize()
        return prices.get()

    return rate(count, work)


def independent(cupy, option):
    loops = [stream_loop(cupy, 30_000, streams) for streams in (8, 32, 128)]
    best, expected = max(loops, key=lambda loop: loop[0])
    strikes = workloads.strikes(200_000).tolist()

    def calls():
        futures = [option(strike, 0.2, seed, STEPS) for seed, strike in enumerate(strikes)]
        return mtc.gather(futures).result()

    ours, prices = rate(len(strikes), calls)
    agree(prices, expected)
    yield Row("A future per call, verified", ours, CALLS, "CuPy on 8 to 128 streams", best, 3.5)


def maps(cupy, option):
    count, fused = 1_000_000, cupy.RawKernel(workloads.FUSED_OPTION, "fused")
    strikes = workloads.strikes(count)

    def by_hand():
        prices = cupy.empty(count, np.float32)
        fused((count,), (128,), (cupy.asarray(strikes), np.float32(0.2), np.int32(STEPS), prices))
        return prices.get()

    limit, expected = rate(count, by_hand)
    for verify, target in ((False, 0.9), (True, 0.45), ("sample", None)):
        task = option.options(verify=verify)
        ours, prices = rate(
            count, lambda task=task: task.map(strikes, 0.2, range(count), STEPS).result(), repeats=5
        )
        agree(prices, expected)
        if verify is False:
            unchecked = ours
        if target:
            yield Row(
                f"Map of a million, verify={verify}",
                ours,
                CALLS,
                "one hand-fused launch",
                limit,
                target,
            )
        else:
            yield Row(
                "Map of a million, verify='sample'", ours, CALLS, "verify=False", unchecked, 0.9
            )


def cupy_step(cupy, source, name):
    kernel = cupy.RawKernel(source, name)

    def step(*arguments):
        y = cupy.empty(128, np.float32)
        kernel((1,), (128,), (*arguments, y))
        return y

    return step


def dependent(cupy):
    start = np.random.default_rng(0).random((64, 128), np.float32)
    link = mtc.kernel(workloads.LINK, block=128, out={"y": 128})
    smooth = mtc.kernel(workloads.SMOOTH, block=128, out={"y": 128})
    plain_link = cupy_step(cupy, workloads.LINK, "link")
    plain_smooth = cupy_step(cupy, workloads.SMOOTH, "smooth")

    def chain(step, x, add, count=100_000):
        for _ in range(count):
            x = step(x, add)
        return x

    theirs, expected = rate(
        100_000, lambda: chain(plain_link, cupy.asarray(start[0]), np.float32(1)).get()
    )
    ours, result = rate(100_000, lambda: chain(link, start[0], 1.0).result())
    agree(result, expected)
    yield Row("A chain, verified", ours, CALLS, "a CuPy loop", theirs, 1.5)

    steps = 1600
    theirs, expected = rate(
        64 * steps,
        lambda: cupy.stack(
            workloads.smooth_rows(plain_smooth, list(cupy.asarray(start)), steps)
        ).get(),
    )
    ours, result = rate(
        64 * steps, lambda: mtc.gather(workloads.smooth_rows(smooth, list(start), steps)).result()
    )
    agree(result, expected)
    yield Row("A 64-wide stencil, verified", ours, CALLS, "a CuPy loop", theirs, 2.5)


def functions(cupy):
    count, function = 4000, workloads.nine_operations
    x = np.random.default_rng(0).random((count, 256), np.float32)
    theirs, expected = rate(
        count, lambda: cupy.stack([function(row, 2.0) for row in cupy.asarray(x)]).get()
    )
    for capture, target in ((False, 0.8), (True, 5)):
        task = mtc.task(function, gpu=True, capture=capture)
        ours, result = rate(count, lambda task=task: task.map(x, 2.0).result())
        agree(result, expected)
        yield Row(
            f"A CuPy function, capture={capture}", ours, CALLS, "a plain loop", theirs, target
        )


def rows():
    if not has_gpu():
        return
    import cupy

    option = mtc.kernel(workloads.OPTION, block=128, out={"price": ()})
    with mtc.Engine(gpus=1, progress=False):
        yield from independent(cupy, option)
        yield from maps(cupy, option)
        yield from dependent(cupy)
        yield from functions(cupy)
    yield Row("First result, warm cache", first_result(gpus=1), "s", at_most=2)
