"""What must work across nodes, on two that share this machine."""

import os
import socket
import ssl
import stat
import time

import numpy as np
import psutil
import pytest

import mtc
from mtc.cluster import open_pool
from tests.cluster.workloads import has_ended, scaled
from tests.scripts import eventually


@pytest.fixture(scope="module")
def cluster():
    pool = open_pool("local", cpus=1, gpus=0)
    engine = mtc.Engine(pool, faults=mtc.Faults(0.02)).start()
    yield pool, engine
    family = [psutil.Process(pool.hub.pid), *nodes_of(pool)]
    family += [child for process in family for child in process.children(recursive=True)]
    engine.close(cancel=True)
    eventually(lambda: all(map(has_ended, family)), 10)
    assert not pool.folder.path.exists()


@pytest.fixture
def engine(cluster):
    with cluster[1].active():
        yield cluster[1]


def nodes_of(pool):
    agent = ["mtc.cluster.agent", str(pool.folder.path)]
    return [p for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [])[3:5] == agent]


def test_votes_are_taken_across_nodes(engine):
    futures, expected = scaled(np.arange(20_000))
    np.testing.assert_array_equal(futures.result(), expected)
    report = engine.report()
    assert report.mismatches > 0
    assert set(report.devices) == {"n1/cpu:0", "n2/cpu:0"}


def test_every_kind_of_task_runs(engine, tmp_path):
    @mtc.task
    def plain(x):
        return x + 1

    @mtc.task(gpu=True)
    def arrays(x):
        return mtc.array_module().full(3, x).sum()

    @mtc.jit
    def compiled(x: float):
        return x * x

    @mtc.command(out={"text": str(tmp_path / "{x}.txt")}, stdout="text")
    def program(x, text):
        return ["echo", str(x)]

    @mtc.flow
    def branch(x):
        return program(int(x)) if x > 0 else None

    assert branch(compiled(arrays(plain(1)))).result().read_text() == "36\n"


def test_the_faster_node_gets_more_of_the_work(cluster, engine):
    slow = nodes_of(cluster[0])[0].pid

    @mtc.task
    def is_slow(_):
        time.sleep(0.02 if os.getppid() == slow else 0.002)
        return os.getppid() == slow

    assert 0 < sum(is_slow.map(range(600)).result()) < 200


def test_large_values_go_out_and_come_back(engine):
    @mtc.task
    def shifted(values, by):
        return values + by

    values = np.arange(3_000_000.0)
    first = shifted.partial(values=values).map(by=range(4))
    second = shifted.map(first, by=0.5).result()
    for by, result in enumerate(second):
        np.testing.assert_array_equal(result, values + by + 0.5)


def test_errors_crashes_timeouts_and_output_come_back(engine, capfd):
    @mtc.task
    def misbehave(how):
        print("trying", how, flush=True)
        return {"raise": lambda: {}["key"], "exit": lambda: os._exit(3)}.get(how, hang)()

    def hang():
        time.sleep(60)

    assert isinstance(misbehave("raise").exception(), KeyError)
    assert isinstance(misbehave("exit").exception(), mtc.DeviceFault)
    assert isinstance(misbehave.options(timeout=0.2)("hang").exception(), mtc.TaskTimeout)
    assert "trying raise" in capfd.readouterr().out


def test_every_port_demands_the_runs_certificate(cluster):
    pool, _ = cluster
    processes = [psutil.Process(pool.hub.pid), *nodes_of(pool)]
    connections = [c for process in processes for c in process.net_connections()]
    ports = [c.laddr for c in connections if c.status == psutil.CONN_LISTEN]
    assert len(ports) == len(processes) == 3
    assert {end.ip for c in connections for end in (c.laddr, c.raddr) if end} == {"127.0.0.1"}

    def greeting(address, credentials):
        context = ssl.create_default_context(cafile=pool.folder.credentials)
        context.check_hostname = False
        if credentials:
            context.load_cert_chain(credentials)
        with context.wrap_socket(socket.create_connection(address, 10)) as connection:
            return connection.recv(1)

    for address in ports:
        assert greeting(address, pool.folder.credentials)
        with pytest.raises((ssl.SSLError, ConnectionResetError)):
            greeting(address, None)


def test_the_key_is_the_users_alone(cluster):
    folder = cluster[0].folder
    assert stat.S_IMODE(folder.path.stat().st_mode) == 0o700
    assert stat.S_IMODE(folder.credentials.stat().st_mode) == 0o600
    assert [p for p in folder.path.iterdir() if b"PRIVATE" in p.read_bytes()] == [
        folder.credentials
    ]


@pytest.mark.parametrize(
    ("arguments", "kind", "complaint"),
    [
        ({"site": "locl"}, mtc.SiteError, "Did you mean 'local'"),
        ({"site": 7}, mtc.SiteError, "site must be a name"),
        ({"site": "local", "cpus": 0}, ValueError, "cpus must be"),
        ({"site": "local", "gpus": 99}, mtc.SiteError, "99 GPUs were asked for"),
    ],
)
def test_a_bad_request_is_refused_at_the_start(arguments, kind, complaint):
    with pytest.raises(kind, match=complaint):
        mtc.Engine(**arguments).start()


@pytest.mark.gpu
def test_one_gpu_never_serves_two_nodes():
    with mtc.Engine("local") as engine:
        futures, expected = scaled(np.arange(20_000))
        np.testing.assert_array_equal(futures.result(), expected)
        gpus = [device for device in engine.devices if device.kind == "gpu"]
    assert 0 < len(gpus) == len({gpu.visible for gpu in gpus})
    assert engine.report().devices[gpus[0].name] > 0
