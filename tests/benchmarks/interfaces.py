"""The same calls through every interface, with and without a journal, beside the usual way."""

import contextlib
import functools
import gc
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import mtc
from mtc.measure.units import counted
from tests.benchmarks import peers
from tests.benchmarks.functions import increment
from tests.benchmarks.harness import Row, has_gpu

SMALL = [1, 100, 10_000]
HUGE = 10_000_000
ALL = [*SMALL, HUGE]
SECONDS = 0.3  # Shorter work is repeated for about this long.
TARGET, TARGET_FROM = 0.5, 10_000  # Half the baseline's time, from this many calls.
POOL = "ProcessPoolExecutor"
INCREMENT = 'extern "C" __global__ void increment(int x, int* result) { *result = x + 1; }'
JOURNALS = ("", " with a journal")
READERS = {
    ".npy": np.load,
    ".csv": lambda path: pd.read_csv(path).result,
    ".parquet": lambda path: pd.read_parquet(path).result,
}

SCRIPTS = {
    "model.py": """
import sys
import numpy as np
import mtc
from tests.benchmarks.functions import increment

if __name__ == "__main__":
    np.save("out.npy", mtc.task(increment).map(range(int(sys.argv[1]))).result())
""",
    "pool_run.py": """
import sys
from concurrent.futures import ProcessPoolExecutor
import numpy as np
from tests.benchmarks.functions import increment

if __name__ == "__main__":
    count = int(sys.argv[1])
    with ProcessPoolExecutor(2) as pool:
        np.save("out.npy", list(pool.map(increment, range(count), chunksize=count // 64 + 1)))
""",
    "pool_sweep.py": """
import sys
from concurrent.futures import ProcessPoolExecutor
import pandas as pd
from tests.benchmarks.functions import increment

if __name__ == "__main__":
    kind = sys.argv[1].rpartition(".")[2]
    table = getattr(pd, f"read_{kind}")(sys.argv[1])
    with ProcessPoolExecutor(2) as pool:
        table["result"] = list(pool.map(increment, table.x, chunksize=len(table) // 64 + 1))
    getattr(table, f"to_{kind}")(sys.argv[2], index=False)
""",
}


def by_call(task, count):
    return [future.result() for future in [task(x) for x in range(count)]]


def by_map(task, count):
    return task.map(range(count)).result()


def by_sweep(task, count):
    return mtc.sweep(task, pd.DataFrame({"x": np.arange(count)})).result


def by_submit(executor, count):
    return by_call(functools.partial(executor.submit, increment), count)


def by_chunks(executor, count):
    return list(executor.map(increment, range(count), chunksize=count // 64 + 1))


def by_pandas(executor, count):
    table = pd.DataFrame({"x": np.arange(count)})
    results = executor.map(increment, table.x, chunksize=count // 64 + 1)
    return table.assign(result=list(results)).result


def by_dask(get, count):
    graph = {("increment", x): (increment, x) for x in range(count)}
    return get(graph, list(graph))


def by_cupy(count):
    import cupy

    kernel, results = cupy.RawKernel(INCREMENT, "increment"), cupy.empty(count, np.int32)
    for x in np.arange(count, dtype=np.int32):
        kernel((1,), (1,), (x, results.data.ptr + 4 * int(x)))
    return results.get()


def measure(work, *arguments, counts=ALL):
    """The median milliseconds for each number of calls."""
    work(*arguments, 100)
    gc.collect()
    medians = {}
    for count in counts:
        times = []
        while sum(times) < SECONDS:
            began = time.perf_counter()
            results = work(*arguments, count)
            times.append(time.perf_counter() - began)
            check(results, count)
            del results
        medians[count] = 1000 * statistics.median(times)
    return medians


def check(results, count):
    assert np.array_equal(results, np.arange(1, count + 1))


def compared(name, times, peer, peer_times, target=TARGET):
    for count, figure in times.items():
        against = (peer, peer_times[count]) if count in peer_times else ()
        at_most = target if against and count >= TARGET_FROM else None
        yield Row(f"{name}, {counted(count, 'call')}", figure, "ms", *against, at_most=at_most)


@contextlib.contextmanager
def started(journal):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "journal") if journal else None
        with mtc.Engine(cpus=peers.WORKERS, journal=path, progress=False) as engine:
            yield engine
    assert not engine.report().restored


def in_a_script():
    with peers.process_pool() as pool:
        submitted = POOL, measure(by_submit, pool, counts=SMALL)
        chunked = f"{POOL} in chunks", measure(by_chunks, pool)
        tabled = f"pandas and {POOL} in chunks", measure(by_pandas, pool)
    looped = ("a CuPy loop", measure(by_cupy, counts=SMALL)) if has_gpu() else submitted
    function = mtc.task(increment)
    kernel = mtc.kernel(INCREMENT, block=1, out={"result": ()})
    for journal in JOURNALS:
        with started(journal) as engine, engine.executor() as executor:
            cases = [
                ("Calls of a function", by_call, function, SMALL, submitted, TARGET),
                ("Calls of a kernel", by_call, kernel, SMALL, looped, TARGET),
                ("map of a function", by_map, function, ALL, chunked, None),
                ("map of a kernel", by_map, kernel, ALL, looped, TARGET),
                ("sweep of a function", by_sweep, function, ALL, tabled, None),
                ("sweep of a kernel", by_sweep, kernel, ALL, looped, TARGET),
                ("Executor.submit", by_submit, executor, SMALL, submitted, TARGET),
                ("Executor.map", by_chunks, executor, ALL, chunked, None),
            ]
            for name, work, subject, counts, peer, target in cases:
                times = measure(work, subject, counts=counts)
                yield from compared(name + journal, times, *peer, target)


def through_dask():
    import dask.multiprocessing

    with peers.process_pool() as pool:
        get = functools.partial(dask.multiprocessing.get, pool=pool)
        theirs = measure(by_dask, get, counts=SMALL)
    for journal in JOURNALS:
        with started(journal) as engine:
            ours = measure(by_dask, engine.get, counts=SMALL)
        yield from compared(f"Dask{journal}", ours, "its processes", theirs)


def through_parsl():
    import parsl

    def on(executor):
        with peers.parsl_kernel(executor):
            return measure(by_call, parsl.python_app(increment), counts=SMALL)

    theirs = on(peers.high_throughput_executor())
    for journal in JOURNALS:
        with started(journal) as engine:
            ours = on(mtc.ParslExecutor(engine))
        yield from compared(f"Parsl{journal}", ours, "HighThroughputExecutor", theirs)


def table_name(stem, count):
    return f"{stem}-{count}.{'parquet' if count == HUGE else 'csv'}"


def command_times(folder, words):
    """From the interpreter's start to its end, once for each number of calls."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    times = {}
    for count in ALL:
        tables = {stem: table_name(stem, count) for stem in ("cases", "out")}
        command = [sys.executable, *words.format(count=count, **tables).split()]
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
        times[count] = 1000 * (time.perf_counter() - began)
        (output,) = folder.glob("out*")
        check(READERS[output.suffix](output), count)
        output.unlink()
    return times


def on_the_command_line():
    flags = f"--cpus {peers.WORKERS} --no-progress"
    run = f"-m mtc run model.py {{count}} {flags}"
    sweep = f"-m mtc sweep model.py:increment --params {{cases}} -o {{out}} {flags}"
    cases = [  # The usual way; and mtc's, without and with a journal.
        ("mtc run", "pool_run.py {count}", run, run + " --journal {count}.journal"),
        ("mtc sweep", "pool_sweep.py {cases} {out}", f"{sweep} --no-resume", sweep),
    ]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for file, text in SCRIPTS.items():
            (folder / file).write_text(text)
        for count in ALL:
            table = pd.DataFrame({"x": np.arange(count)})
            write = table.to_parquet if count == HUGE else table.to_csv
            write(folder / table_name("cases", count), index=False)
        for name, script, *commands in cases:
            peer = f"a script with {POOL}", command_times(folder, script)
            for journal, words in zip(JOURNALS, commands, strict=True):
                yield from compared(name + journal, command_times(folder, words), *peer, None)


def rows():
    yield from in_a_script()
    for library, adapter_rows in (("dask", through_dask), ("parsl", through_parsl)):
        if importlib.util.find_spec(library):
            yield from adapter_rows()
        else:
            print(f"The adapter for {library} is left out, since that is not installed.")
    yield from on_the_command_line()
