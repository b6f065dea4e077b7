"""Code written for other libraries, on two of mtc's workers and on two of their own."""

import asyncio
import concurrent.futures
import functools

import mtc
from tests.benchmarks import peers
from tests.benchmarks.functions import blend, identity, increment
from tests.benchmarks.harness import Row, agree, rate, timed

TARGET = 2


def submit_all(executor, count):
    futures = [executor.submit(identity, number) for number in range(count)]
    return sorted(future.result() for future in concurrent.futures.as_completed(futures))


def map_all(executor, count):
    return list(executor.map(identity, range(count)))


def await_all(executor, count):
    async def main():
        run = functools.partial(asyncio.get_running_loop().run_in_executor, executor, identity)
        return await asyncio.gather(*map(run, range(count)))

    return asyncio.run(main())


def executor_rows(engine, count=5000):
    works = {"submit": submit_all, "map": map_all, "run_in_executor": await_all}
    with peers.process_pool() as pool, engine.executor() as executor:
        for name, work in works.items():
            ours, values = rate(count, functools.partial(work, executor, count))
            theirs, expected = rate(count, functools.partial(work, pool, count))
            agree(values, expected)
            yield Row(f"Executor, {name}", ours, "calls/s", "ProcessPoolExecutor", theirs, TARGET)


def dask_collections():
    import dask
    import dask.array as da
    import dask.bag as db

    row = [dask.delayed(increment)(number) for number in range(64)]
    for _ in range(12):
        row = [dask.delayed(blend)(row[at - 2], row[at - 1], row[at]) for at in range(64)]
    small = da.random.default_rng(0).random((1000, 1000), chunks=100)
    large = da.random.default_rng(0).random((4000, 4000), chunks=1000)
    return {
        "a stencil of delayed calls": dask.delayed(sum)(row),
        "an array of 80 kB chunks": (small + small.T).std(),
        "an array of 8 MB chunks": (large + large.T).std(),
        "a bag": db.range(50_000, npartitions=250).map(increment).sum(),
    }


def dask_rows(engine):
    with peers.process_pool() as pool, peers.dask_client() as client:
        schedulers = {
            "Dask's processes": {"scheduler": "processes", "pool": pool},
            "Dask distributed": {"scheduler": client},
        }
        collections = dask_collections()
        for options in ({"scheduler": engine.get}, *schedulers.values()):
            for collection in collections.values():  # So that every worker has imported Dask.
                collection.compute(**options)
        for name, collection in collections.items():
            ours, value = timed(functools.partial(collection.compute, scheduler=engine.get))
            for peer, options in schedulers.items():
                theirs, expected = timed(functools.partial(collection.compute, **options))
                agree([value], [expected], 1e-12)
                yield Row(f"Dask, {name}", 1 / ours, "runs/s", peer, 1 / theirs, TARGET)


def parsl_rates(executor, count=600, links=150):
    import parsl

    app = parsl.python_app(increment)

    def independent():
        return [future.result() for future in [app(number) for number in range(count)]]

    def chain():
        return functools.reduce(lambda future, _: app(future), range(links), 0).result()

    with peers.parsl_kernel(executor):
        (alone, values), (chained, last) = rate(count, independent), rate(links, chain)
    assert (values, last) == (list(range(1, count + 1)), links)
    return {"independent apps": alone, "a chain of apps": chained}


def parsl_rows(engine):
    ours = parsl_rates(mtc.ParslExecutor(engine))
    for name, theirs in parsl_rates(peers.high_throughput_executor()).items():
        yield Row(f"Parsl, {name}", ours[name], "calls/s", "HighThroughputExecutor", theirs, TARGET)


def rows():
    with mtc.Engine(cpus=peers.WORKERS, gpus=0, progress=False) as engine:
        yield from executor_rows(engine)
        yield from parsl_rows(engine)
        yield from dask_rows(engine)
