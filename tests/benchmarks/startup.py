"""Figures that need a fresh process."""

import json
import subprocess
import sys
import time

from tests.benchmarks import workloads


def in_fresh_process(script):
    """What the script prints first, and how long after its start it did so."""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, "-u", "-c", script], stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        seconds = time.perf_counter() - began
    assert process.returncode == 0
    return json.loads(line), seconds


def first_result(gpus):
    """From the interpreter's start. The first run fills the compile cache."""
    script = f"""
import mtc
tiny = mtc.kernel({workloads.TINY!r}, block=1, out={{"y": ()}})
with mtc.Engine(gpus={gpus}):
    print(tiny(20).result())
"""
    runs = [in_fresh_process(script) for _ in range(4)]
    assert all(value == 41 for value, _ in runs)
    return sorted(seconds for _, seconds in runs[1:])[1]


def bytes_per_pending_call(count=500_000):
    script = f"""
import time, psutil, mtc
tiny = mtc.kernel({workloads.TINY!r}, block=1, out={{"y": ()}})
gate = mtc.task(lambda: time.sleep(600))
engine = mtc.Engine(gpus=0).start()
tiny(0).result()
blocked, before = gate(), psutil.Process().memory_info().rss
futures = [tiny(blocked) for _ in range({count})]
engine.report()
print((psutil.Process().memory_info().rss - before) / {count})
engine.close(cancel=True)
"""
    return in_fresh_process(script)[0]


def peak_megabytes_of_dropped_futures(count=10_000_000):
    script = f"""
import re, mtc
tiny = mtc.kernel({workloads.TINY!r}, block=1, out={{"y": ()}})
with mtc.Engine(gpus=0, progress=False) as engine:
    for x in range({count}):
        tiny(x)
assert engine.report().executions == 2 * {count}
print(int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 1000)
"""
    return in_fresh_process(script)[0]


def seconds_and_megabytes(work):
    """The median time of a statement that calls `tiny`, and what it adds to the script's peak."""
    script = f"""
import json, re, mtc
from tests.benchmarks.harness import timed
tiny = mtc.kernel({workloads.TINY!r}, block=1, out={{"y": ()}})
peak = lambda: int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 1000
with mtc.Engine(progress=False):
    tiny(0).result()
    before = peak()
    seconds, _ = timed(lambda: {work}, repeats=5)
    print(json.dumps([seconds, peak() - before]))
"""
    return in_fresh_process(script)[0]
