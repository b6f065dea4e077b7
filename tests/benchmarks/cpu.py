"""Kernels on the CPU back end, and the driver's memory."""

import ctypes
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np

import mtc
from mtc.node.discovery import usable_cores
from tests.benchmarks import startup, workloads
from tests.benchmarks.harness import Row, agree, rate, timed

CALLS = "calls/s"
PLAIN_LOOP = f"""
extern "C" void run(const float* rates, long count, int steps, float* all) {{
  for (long call = 0; call < count; ++call) {{
    float rate = rates[call], *y = all + 64 * call;
    for (int i = 0; i < 64; ++i) {{ {workloads.LOGISTIC_BODY} }}
  }}
}}"""


def tiny_calls(cores):
    def submit():
        futures = [pool.submit(workloads.tiny, x) for x in range(10_000)]
        return [future.result() for future in futures]

    with ProcessPoolExecutor(cores) as pool:
        theirs, expected = rate(10_000, submit)
    tiny = mtc.kernel(workloads.TINY, block=1, out={"y": ()})
    with mtc.Engine(gpus=0, progress=False):
        ours, results = rate(
            300_000, lambda: mtc.gather([tiny(x) for x in range(300_000)]).result()
        )
    agree(results, expected)
    yield Row(
        "Tiny kernels, a future per call, verified",
        ours,
        CALLS,
        "ProcessPoolExecutor.submit",
        theirs,
        25,
    )


def plain_loop(cores, rates, steps):
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "c++",
            "-O3",
            "-march=native",
            "-shared",
            "-fPIC",
            "-x",
            "c++",
            "-",
            "-o",
            f"{folder}/a.so",
        ]
        subprocess.run(command, input=PLAIN_LOOP, text=True, check=True)
        run = ctypes.CDLL(f"{folder}/a.so").run
    run.argtypes = [ctypes.c_void_p, ctypes.c_long, ctypes.c_int, ctypes.c_void_p]

    def work():
        y = np.empty((len(rates), 64), np.float32)
        shares = zip(np.array_split(rates, 8 * cores), np.array_split(y, 8 * cores), strict=True)
        with ThreadPoolExecutor(cores) as threads:
            for part, out in shares:
                threads.submit(run, part.ctypes.data, len(part), steps, out.ctypes.data)
        return y

    return rate(len(rates), work)


def barrier_free(cores):
    rates = np.linspace(2.5, 2.9, 50_000 * cores, dtype=np.float32)
    logistic = mtc.kernel(workloads.LOGISTIC, block=64, out={"y": 64}, verify=False)
    theirs, expected = plain_loop(cores, rates, 100)
    with mtc.Engine(gpus=0, progress=False):
        ours, results = rate(len(rates), lambda: logistic.map(rates, 100).result())
    agree(results, expected, 1e-5)
    yield Row(
        "Map of barrier-free kernels, verify=False", ours, CALLS, "a plain C++ loop", theirs, 0.8
    )


def crash():
    source = "__global__ void crash(int x, int* y) { *(x == 77777 ? (volatile int*)8 : y) = x; }"
    kernel = mtc.kernel(source, block=1, out={"y": ()})
    with mtc.Engine(gpus=0, progress=False):
        seconds, errors = timed(lambda: kernel.map(range(100_000)).exceptions())
    assert list(errors) == [77_777]
    yield Row("Finding one crashing call in 100,000", seconds, "s", at_most=10)


def rows():
    cores = usable_cores()
    yield from tiny_calls(cores)
    yield from barrier_free(cores)
    yield from crash()
    yield Row("First result, warm cache", startup.first_result(gpus=0), "s", at_most=0.6)
    yield Row(
        "Driver memory per pending call", startup.bytes_per_pending_call(), "bytes", at_most=300
    )
    yield Row(
        "Ten million dropped futures",
        startup.peak_megabytes_of_dropped_futures(),
        "MB",
        at_most=400,
    )
