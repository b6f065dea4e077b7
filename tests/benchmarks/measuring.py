"""How true the report's times are, what measuring costs, and how large the page grows."""

import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import mtc
from mtc.measure.recorder import Recorder
from tests.benchmarks.harness import Row, agree, has_gpu

SPIN = r"""
__device__ long long nanoseconds() {
#if ON_GPU
  long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
#else
  return clock64();
#endif
}

__global__ void spin(long long duration, long long* spun) {
  long long start = nanoseconds(), now = start;
  while (now - start < duration) now = nanoseconds();
  *spun = now - start;  // Longer than asked, if the core was taken away near the end.
}"""
SQUARE = "__global__ void square(double x, double* y) { *y = x * x; }"


def rows():
    square = mtc.kernel(SQUARE, block=1, out={"y": ()})

    def one_map(count=1_000_000):
        return square.map(np.arange(float(count))).result()

    def a_future_per_call():
        return mtc.gather([square(x) for x in range(300_000)]).result()

    def one_at_a_time():
        return [square(x).result() for x in range(300)]

    for where, gpus in [("CPU", 0), ("GPU", 1)][: 1 + has_gpu()]:
        yield from known_times(where, gpus)
        for work in (one_map, a_future_per_call, one_at_a_time):
            yield from cost(f"{where}, {work.__name__.replace('_', ' ')}", gpus, work)
    yield from page(one_map)


def known_times(where, gpus):
    spin = mtc.kernel(f"#define ON_GPU {gpus}\n{SPIN}", block=1, out={"spun": ()}, verify=False)
    counts = {20: 5000, 200: 500, 20_000: 11}
    spun = {}
    with mtc.Engine(gpus=gpus, cpus=1) as engine:
        for micros, count in counts.items():
            with mtc.stage(str(micros)):
                spun[micros] = np.median(spin.map([micros * 1000] * count).result()) / 1000
    for micros in counts:
        median = engine.report().stages[str(micros)]["phases"]["kernel"]["median"]
        work = f"{where}, a kernel that spins for {micros:,} µs, as reported"
        yield Row(work, median * 1e6, "µs", "true", spun[micros], at_least=0.95, at_most=1.05)


class Timed(Recorder):
    """Counts its own processor time, which is far steadier than a difference of two runs."""

    seconds = 0.0

    def _timed(self, method, *arguments):
        began = time.thread_time()
        method(*arguments)
        Timed.seconds += time.thread_time() - began

    def record(self, records):
        self._timed(super().record, records)

    def tick(self, now, backlog):
        self._timed(super().tick, now, backlog)

    def close(self):
        self._timed(super().close)


def cost(name, gpus, work):
    """The recorder's time, writing the trace included, as if nothing overlapped with it."""
    with tempfile.TemporaryDirectory() as folder:
        cases = [("measuring", None, 3), ("a full trace", Path(folder, "trace.json"), 15)]
        for what, trace, target in cases:
            share = 100 * share_of_run(gpus, work, trace)
            yield Row(f"{name}: {what} costs", share, "% of the run", at_most=target)


def share_of_run(gpus, work, trace):
    Timed.seconds = 0.0
    with mock.patch("mtc.engine.engine.Recorder", Timed), mtc.Engine(gpus=gpus, trace=trace):
        # Start-up would flatter the share, so it is left out of the run's time.
        mtc.kernel(SQUARE, block=1, out={"y": ()}).map(np.zeros(10_000)).result()
        Timed.seconds, began = 0.0, time.perf_counter()
        while (seconds := time.perf_counter() - began) < 1:
            squares = work()
    agree(squares, np.arange(len(squares), dtype=float) ** 2)
    return Timed.seconds / seconds


def page(one_map):
    with mtc.Engine() as engine:
        for step in range(1000):
            with mtc.stage(f"step {step}"):
                one_map(1000)
    began = time.perf_counter()
    report = engine.report()
    html = report.to_html().encode()
    seconds = time.perf_counter() - began
    assert report.tasks == 1_000_000
    work = "The page for a million calls in 1,000 stages"
    yield Row(work, len(html) / 1e6, "MB", at_most=5)
    yield Row(f"{work}, made in", seconds, "s", at_most=3)
