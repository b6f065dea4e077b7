"""Python tasks on two CPU workers, beside the standard library, Parsl and Dask."""

import functools
import random

import numpy as np

import mtc
from tests.benchmarks import peers
from tests.benchmarks.functions import blend, bump_first, identity, increment, spin
from tests.benchmarks.harness import Row, agree, rate, timed

WIDTH = 64
POOL = "ProcessPoolExecutor.submit"


def result_of(future):
    return future.result()


def independent(call, count, collect=None):
    futures = [call(number) for number in range(count)]
    return collect(futures) if collect else [future.result() for future in futures]


def chain(call, links, argument=identity):
    """`argument` turns a future into what the next call takes."""
    future = call(0)
    for _ in range(links - 1):
        future = call(argument(future))
    assert future.result() == links


def stencil(call, steps, argument=identity):
    row = list(range(WIDTH))
    for _ in range(steps):
        futures = [call(row[at - 1], row[at], row[(at + 1) % WIDTH]) for at in range(WIDTH)]
        row = [argument(future) for future in futures]
    return [future.result() for future in futures]


@functools.cache
def expected_stencil(steps):
    row = list(range(WIDTH))
    for _ in range(steps):
        row = [blend(row[at - 1], row[at], row[(at + 1) % WIDTH]) for at in range(WIDTH)]
    return row


def graph_rates(wrap, calls, links, steps, argument=identity, collect=None):
    """Calls per second on three graphs. `wrap` makes a function return futures."""
    tasks = {function: wrap(function) for function in (identity, increment, blend)}
    alone, values = rate(calls, lambda: independent(tasks[identity], calls, collect))
    assert values == list(range(calls))
    chained, _ = rate(links, lambda: chain(tasks[increment], links, argument))
    stencilled, values = rate(steps * WIDTH, lambda: stencil(tasks[blend], steps, argument))
    assert values == expected_stencil(steps)
    return alone, chained, stencilled


def peer_rates():
    import parsl

    with peers.process_pool() as pool:
        wrap = lambda function: functools.partial(pool.submit, function)  # noqa: E731
        rates = {POOL: graph_rates(wrap, 4000, 1000, 50, result_of)}
    with peers.parsl_kernel(peers.high_throughput_executor()):
        rates["Parsl"] = graph_rates(parsl.python_app, 600, 150, 8)
    with peers.dask_client() as client:
        wrap = lambda function: functools.partial(client.submit, function, pure=False)  # noqa: E731
        rates["Dask"] = graph_rates(wrap, 600, 100, 8, collect=client.gather)
    return rates


def graph_rows(theirs):
    ours = graph_rates(mtc.task, 100_000, 50_000, 800)
    works = {"Empty tasks, a future per call": 10, "A chain": 10, "A 64-wide stencil": 5}
    for at, (work, target) in enumerate(works.items()):
        for peer, rates in theirs.items():
            yield Row(work, ours[at], "calls/s", peer, rates[at], target if peer == POOL else None)


def map_row(calls=1_000_000):
    task = mtc.task(identity)
    ours, values = rate(calls, lambda: task.map(range(calls)).result())
    best = 0.0
    with peers.process_pool() as pool:
        for size in (2_000, 10_000, 50_000):
            work = functools.partial(pool.map, identity, range(calls), chunksize=size)
            speed, expected = rate(calls, lambda work=work: list(work()))
            best = max(best, speed)
    agree(values, expected)
    return Row("A map of empty tasks", ours, "calls/s", "ProcessPoolExecutor.map", best, 1)


def mixed_rows():
    """The wall time of calls of very different lengths, in three orders."""
    lengths = [1e-6] * 5000 + [1e-5] * 2000 + [1e-4] * 1000 + [1e-3] * 300 + [0.01] * 50
    lengths += [0.1] * 10 + [1.0]
    orders = {
        "shuffled": random.Random(0).sample(lengths, len(lengths)),
        "longest first": lengths[::-1],
        # Nobody can know that the very last call is a long one, so two of them end this order.
        "shortest first": [*lengths, 1.0],
    }
    task = mtc.task(spin)
    for name, order in orders.items():
        work = lambda order=order: task.map(order).result()  # noqa: E731
        seconds, spun = timed(work, repeats=1, warm_up=False)
        assert all(taken >= asked for taken, asked in zip(spun, order, strict=True))
        perfect = sum(order) / peers.WORKERS
        work_name = f"Calls of 1 µs to 1 s, {name}"
        yield Row(work_name, seconds, "s", "a perfect share", perfect, at_most=1.15)


def array_rows(links=20):
    array, task = np.zeros(8 << 20), mtc.task(bump_first)

    def pass_along(keep):
        futures = [task(array)]
        for _ in range(links - 1):
            futures.append(task(futures[-1] if keep else futures.pop()))
        return futures[-1].result()

    for keep, name, target in ((False, "", 3), (True, ", every future kept", None)):
        seconds, result = timed(functools.partial(pass_along, keep))
        assert result[0] == links and not result[1:].any()
        speed = links * array.nbytes / seconds / 1e9
        yield Row(f"A 64 MB array from task to task{name}", speed, "GB/s", at_least=target)


def rows():
    theirs = peer_rates()
    with mtc.Engine(cpus=peers.WORKERS, gpus=0, progress=False):
        yield from graph_rows(theirs)
        yield map_row()
        yield from mixed_rows()
        yield from array_rows()
