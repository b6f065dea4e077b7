"""A Dask cluster that the user already has."""

import importlib
import sys
import time
import types

import distributed
import numpy as np
import psutil
import pytest

import mtc
from mtc.cluster import host, open_pool
from mtc.model.messages import Reply
from tests.cluster.workloads import has_ended, held, holders, scaled
from tests.scripts import eventually

# Without a host and a protocol, Dask would look for a route to the internet.
ON_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}


@pytest.fixture
def dask_cluster():
    shape = {"n_workers": 2, "threads_per_worker": 1, "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(protocol="tls", security=True, **shape, **ON_LOOPBACK) as made:
        yield made


@pytest.fixture
def client(dask_cluster):
    with distributed.Client(dask_cluster, set_as_default=False) as made:
        yield made


@pytest.mark.parametrize("direct", [None, False], ids=["direct", "through the scheduler"])
def test_a_run_uses_every_worker_and_leaves_the_cluster_usable(dask_cluster, direct):
    @mtc.task
    def doubled(values):
        return 2 * values

    with distributed.Client(dask_cluster, direct_to_workers=direct, set_as_default=False) as client:
        with mtc.Engine(client, gpus=0) as engine:
            assert len({device.node for device in engine.devices}) == 2
            futures, expected = scaled(np.arange(2000))
            np.testing.assert_array_equal(futures.result(), expected)
            large = np.arange(1e6)
            np.testing.assert_array_equal(doubled(large).result(), 2 * large)
        assert client.submit(abs, -3).result() == 3
    handlers = [worker.handlers for worker in dask_cluster.workers.values()]
    eventually(lambda: not any(name.startswith("mtc") for each in handlers for name in each))


def test_workers_may_come_and_go(dask_cluster, client, tmp_path):
    with mtc.Engine(client, gpus=0) as engine:
        squares = held.partial(folder=tmp_path).map(range(6))
        eventually(lambda: holders(tmp_path))
        family = psutil.Process().children()
        dask_cluster.scale(0)
        eventually(lambda: not engine.devices)
        assert any(map(has_ended, family))
        dask_cluster.scale(1)
        (tmp_path / "gate").touch()
        assert squares.result() == [n * n for n in range(6)]


def test_closing_the_client_fails_the_calls(client, tmp_path):
    with mtc.Engine(client, gpus=0):
        call = held(1, tmp_path)
        client.close()
        with pytest.raises(mtc.SiteError, match="client was closed"):
            call.result(30)
    with pytest.raises(mtc.SiteError, match="running Dask client"):
        mtc.Engine(client).start()


def test_workers_of_another_version_are_refused(client, monkeypatch):
    monkeypatch.setattr(host, "versions", lambda: "Python 3.9 with mtc 0.0")
    with pytest.raises(mtc.SiteError, match=r"runs Python 3\.9 with mtc 0\.0, but the driver"):
        mtc.Engine(client).start()


def test_a_nodes_broken_gpu_is_mentioned_to_the_driver_once(client, monkeypatch, caplog):
    def find_gpus():
        raise mtc.SiteError("Found an A100, but CuPy is not installed.")

    monkeypatch.setattr(host, "find_gpus", find_gpus)
    with mtc.Engine(client) as engine:
        assert [device.kind for device in engine.devices] == ["cpu", "cpu"]
    assert caplog.text.count("CuPy is not installed") == 1


def test_a_module_that_the_nodes_cannot_see_is_sent(client, tmp_path, monkeypatch):
    (tmp_path / "beside").mkdir()
    (tmp_path / "beside/__init__.py").write_text("def seven():\n  import lazy\n  return lazy.N")
    (tmp_path / "lazy.py").write_text("N = 7")
    monkeypatch.syspath_prepend(tmp_path)
    seven = mtc.task(importlib.import_module("beside").seven)
    unpack = host.Unpacker.unpack

    def unpack_elsewhere(self, frames):
        for name in ("beside/__init__.py", "lazy.py"):
            (tmp_path / name).unlink(missing_ok=True)
        return unpack(self, frames)

    monkeypatch.setattr(host.Unpacker, "unpack", unpack_elsewhere)
    try:
        with mtc.Engine(client, gpus=0):
            assert seven().result() == 7
    finally:
        del sys.modules["beside"]


def test_times_come_back_on_the_drivers_clock(client, monkeypatch):
    """The nodes' clock says that they are an hour ahead, so an hour is taken off their times."""
    ahead = types.SimpleNamespace(**vars(time) | {"time": lambda: time.time() + 3600})
    monkeypatch.setattr(host, "time", ahead)
    pool, replies = open_pool(client, gpus=0), []
    poll = pool.poll

    def watched(backlog):
        events = poll(backlog)
        replies.extend(event for event in events if isinstance(event, Reply))
        return events

    pool.poll = watched
    with mtc.Engine(pool):
        began = time.time() - 3600
        mtc.task(abs)(-1).result()
        ended = time.time() - 3600
    timing = replies[0].timing
    for moment in (timing.received, *timing.tasks[0].starts, timing.finished):
        assert began - 0.5 < moment < ended + 0.5
