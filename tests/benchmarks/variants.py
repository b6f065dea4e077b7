"""Times the shapes of work in `corners` on another kind of engine, against a plain one."""

import functools

import numpy as np

import mtc
from tests.benchmarks import corners, workloads
from tests.benchmarks.harness import Row, agree, timed


def reading_each_result(way, count):
    tiny = mtc.kernel(workloads.TINY, block=1, out={"y": ()})
    return lambda: [tiny(x).result() for x in range(count)]


def python_arrays(way, count, size):
    negate, rng = way.python(np.negative), np.random.default_rng(0)
    inputs = [rng.random(size, np.float32) for _ in range(count)]
    return lambda: way.values([negate(x) for x in inputs])


def shapes():
    for name, shape, count, *_ in corners.shapes():
        if not name.startswith("Blocks"):  # They differ inside the worker alone.
            yield name, shape, count
    for megabytes, count in ((1, 100), (100, 2)):
        shape = functools.partial(corners.arrays, size=250_000 * megabytes)
        yield f"An array of {megabytes} MB a call", shape, count
    yield "Python tasks on arrays of 100 B", functools.partial(python_arrays, size=25), 10_000
    yield "Reading each result before the next call", reading_each_result, 300


def speeds(engine):
    """By shape, its calls per second and a sample of its values."""
    found = {}
    with engine:
        for name, shape, count in shapes():
            seconds, values = timed(shape(corners.Ours(), count))
            found[name] = count / seconds, np.array(values[:: len(values) // 1000 + 1])
    return found


def compared(variant, ours, baseline, theirs):
    for name, (speed, values) in ours.items():
        plain_speed, expected = theirs[name]
        agree(values, expected)
        yield Row(f"{name}, {variant}", speed, "calls/s", baseline, plain_speed)
