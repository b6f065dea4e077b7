"""What a journal costs, and how fast a run resumes."""

import itertools
import tempfile
from pathlib import Path

import numpy as np

import mtc
from tests.benchmarks import functions, variants, workloads
from tests.benchmarks.harness import Row, agree, has_gpu, rate, timed

MILLION = 1_000_000
LINKS = 200_000
CALLS = "calls/s"

identity, increment = mtc.task(functions.identity), mtc.task(functions.increment)


def python_map():
    return identity.map(range(MILLION)).result()


def python_calls():
    return mtc.gather([identity(number) for number in range(MILLION // 4)]).result()


def python_chain():
    future = 0
    for _ in range(LINKS):
        future = increment(future)
    return [future.result()]


def huge_value():
    value = mtc.task(np.arange)(150_000_000).result()  # 1.2 GB.
    return value[:: 1 << 16].copy()


def cost(name, count, work, warm_up, paths, **devices):
    """The workers are started before the clock; the journal's last write comes before it stops."""

    def measure(journalled):
        times = []
        for _ in range(3):
            path = next(paths) if journalled else None
            engine = mtc.Engine(journal=path, progress=False, **devices).start()
            warm_up()

            def finish(engine=engine):
                with engine:
                    return work()

            times.append(rate(count, finish, repeats=1, warm_up=False))
        return sorted(times, key=lambda each: each[0])[1]

    (plain, expected), (journalled, values) = measure(False), measure(True)
    agree(values, expected)
    return Row(f"{name}, with a journal", journalled, CALLS, "without", plain, at_least=0.5)


def resuming(work, path, repeats=3, **devices):
    """Seconds for a run that finds all its calls done."""

    def run():
        with mtc.Engine(journal=path, progress=False, **devices) as engine:
            values = work()
        return values, engine.report()

    expected, _ = run()
    seconds, (values, report) = timed(run, repeats, warm_up=False)
    agree(values, expected)
    assert report.restored == report.tasks and not report.executions
    return seconds


def rows():
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, f"{number}.journal") for number in itertools.count())
        yield from python_rows(paths)
        yield from corner_rows(next(paths))
        if has_gpu():
            yield from gpu_rows(paths)


def python_rows(paths):
    def warm_up():
        identity.map(range(-5000, 0)).result()

    cpus = {"gpus": 0, "cpus": 2}
    for name, count, work in (
        ("Map of empty Python tasks", MILLION, python_map),
        ("Empty Python tasks, a future per call", MILLION // 4, python_calls),
        ("A chain of Python tasks", LINKS, python_chain),
    ):
        yield cost(name, count, work, warm_up, paths, **cpus)
    seconds = resuming(python_map, next(paths), **cpus)
    yield Row("Resuming a finished map of a million Python calls", seconds, "s", at_most=3)
    seconds = resuming(python_chain, next(paths), **cpus)
    yield Row("Resuming a finished chain", seconds / LINKS * 1e6, "µs a link")
    yield Row("Resuming a value of 1.2 GB", resuming(huge_value, next(paths), 1, **cpus), "s")


def corner_rows(path):
    """Up to 256 MB of writing may still be under way when the clock stops."""
    engines = [mtc.Engine(journal=each, progress=False) for each in (None, path, path)]
    plain, recorded, resumed = map(variants.speeds, engines)
    assert not engines[-1].report().executions
    yield from variants.compared("with a journal", recorded, "without", plain)
    yield from variants.compared("resumed", resumed, "computed", plain)


def gpu_rows(paths):
    option = mtc.kernel(workloads.OPTION, block=128, out={"price": ()})
    strikes = workloads.strikes(MILLION)

    def prices(count=MILLION, volatility=0.2):
        return option.map(strikes[:count], volatility, range(count), 256).result()

    yield cost("Map of 40 µs kernels", MILLION, prices, lambda: prices(100_000, 0.3), paths, gpus=1)
    seconds = resuming(prices, next(paths), gpus=1)
    yield Row("Resuming a finished map of a million kernel calls", seconds, "s", at_most=3)
