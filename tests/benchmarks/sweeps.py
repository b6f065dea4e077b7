"""What a sweep adds to its `map`, and the driver's memory when results go to a folder."""

import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyarrow.dataset

import mtc
from tests.benchmarks.harness import Row, agree, timed

SOURCE = """__global__ void orbit(float rate, float start, int steps, float* end) {
  for (int step = 0; step < steps; step++) start = rate * start * (1 - start);
  *end = start;
}"""


def problem(rows):
    table = mtc.grid(rate=np.linspace(3, 4, rows // 1000), start=np.linspace(0, 1, 1000), steps=20)
    return mtc.kernel(SOURCE, block=1, out={"end": ()}), table


def overhead():
    orbit, table = problem(1_000_000)
    with mtc.Engine():
        bare, expected = timed(lambda: orbit.map(**table).result())
        seconds, results = timed(lambda: mtc.sweep(orbit, table))
    agree(results.end, expected)
    allowed = 1.2 + 0.2 / bare
    return Row("Sweep of a million rows", seconds, "s", "bare map", bare, at_most=allowed)


def peak_megabytes(rows):
    with tempfile.TemporaryDirectory() as folder, mtc.Engine():
        mtc.sweep(*problem(rows), to=folder)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        succeeded = pyarrow.dataset.field("error").is_null()
        assert pyarrow.dataset.dataset(folder).count_rows(filter=succeeded) == rows
    return peak


def rows():
    # A small process forks the driver, since a child's peak starts from its parent's size.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
        peak = fresh.submit(peak_megabytes, 10_000_000).result()
    yield Row("Driver's peak memory, ten million rows to a folder", peak, "MB", at_most=1000)
    yield overhead()
