"""Other libraries, started on loopback with the settings under which they ran fastest."""

import concurrent.futures
import contextlib
import multiprocessing
import os
import sys
import tempfile
from unittest import mock

WORKERS = 2


def process_pool():
    # Not a fork: this process has threads.
    return concurrent.futures.ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"))


@contextlib.contextmanager
def dask_client():
    import dask
    import distributed

    with (
        dask.config.set({"distributed.scheduler.worker-saturation": float("inf")}),
        distributed.LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            worker_dashboard_address="127.0.0.1:0",
            silence_logs=50,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def high_throughput_executor():
    from parsl.executors import HighThroughputExecutor

    return HighThroughputExecutor(
        address="127.0.0.1", max_workers_per_node=WORKERS, prefetch_capacity=128, encrypted=False
    )


@contextlib.contextmanager
def parsl_kernel(executor):
    import parsl

    environment = {  # Parsl starts its scripts by name, and they must find the functions.
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, environment):
        config = parsl.Config(
            [executor], run_dir=folder, usage_tracking=0, initialize_logging=False
        )
        with parsl.load(config) as kernel:
            yield kernel
