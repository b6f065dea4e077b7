"""A node that is killed, frozen, cut off or out of time costs time only."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import mtc
from mtc.cluster import open_pool
from tests.cluster.workloads import has_ended, held, holders
from tests.scripts import eventually, run_script, write_script

SQUARES = [n * n for n in range(12)]


def test_a_frozen_node_and_a_killed_one_are_replaced(site_file, tmp_path, caplog):
    site = site_file(extends="local", cpus_per_node=1, gpus_per_node=0, node_timeout="3s")
    with mtc.Engine(site) as engine:
        squares = held.partial(folder=tmp_path).map(range(12))
        eventually(lambda: len(holders(tmp_path)) == 2)
        frozen, killed = map(psutil.Process, holders(tmp_path))
        workers = frozen.children() + killed.children()
        frozen.suspend()
        try:
            killed.kill()
            (tmp_path / "gate").touch()
            assert squares.result() == SQUARES
        finally:
            frozen.send_signal(signal.SIGCONT)
    assert engine.report().failed == 0
    assert "its connection broke" in caplog.text
    assert "it gave no answer for 3s" in caplog.text
    eventually(lambda: all(map(has_ended, [frozen, *workers])))


def test_work_drains_before_the_walltime_and_no_call_runs_twice(site_file, tmp_path):
    @mtc.task
    def note(number):
        with open(tmp_path / "calls", "a") as calls:
            print(number, file=calls)
        time.sleep(0.1)
        return os.getppid()

    # The walltime counts from the start of the job, and a busy machine is slow to start Python.
    site = site_file(
        scheduler="local", cpus_per_node=1, gpus_per_node=0, walltime="14s", drain="7s"
    )
    with mtc.Engine(site):
        calls = [note(0), note(1)]
        while calls[-2].result() == calls[0].result():
            calls.append(note(len(calls)))
    assert sorted(map(int, (tmp_path / "calls").read_text().split())) == list(range(len(calls)))


def test_dasks_settings_are_mtcs_own_and_its_sockets_outwait_node_timeout(tmp_path):
    script = """
        import asyncio, socket
        from distributed.comm import connect, listen
        from mtc.cluster import servers

        async def main():
            async with listen("tcp://127.0.0.1", lambda comm: comm.close()) as listener:
                comm = await connect(listener.contact_address)
                print(comm.stream.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT))
                comm.abort()

        servers.prepare_process(node_timeout=600)
        asyncio.run(main())
        print(servers.dask.config.get("distributed.worker.preload"))
    """
    output, _ = run_script(tmp_path, script, DASK_DISTRIBUTED__WORKER__PRELOAD="['theirs']")
    assert output.split() == ["1200000", "[]"]


def test_the_run_fails_plainly_and_nodes_end_if_the_hub_is_killed(site_file, tmp_path):
    pool = open_pool(site_file(scheduler="local", job_dir=str(tmp_path)), cpus=1, gpus=0)
    with mtc.Engine(pool):
        call = held(1, tmp_path)
        node = psutil.Process(eventually(lambda: holders(tmp_path))[0])
        pool.hub.kill()
        with pytest.raises(mtc.SiteError, match=r"ended with code -9.*hub\.log"):
            call.result()
    eventually(lambda: has_ended(node))
    assert not list(tmp_path.rglob("*.pem"))


# The driver has a network of its own, with no way out. Each node makes another, joined to the
# driver's bridge by a veth pair that is named after the node's process.
NETWORK = """
ip link set lo up
ip link add hub type bridge
ip address add 10.77.0.1/24 dev hub
ip link set hub up
exec "$@"
"""

NODE_PYTHON = """#!/bin/bash
set -e
if [ -z "$INSIDE" ]; then INSIDE=$PPID exec unshare --net "$0" "$@"; fi
for host in $(seq 2 250); do mkdir "$0.$host" 2>/dev/null && break; done
ip link add eth0 type veth peer name node$$ netns $INSIDE
nsenter --target $INSIDE --net ip link set node$$ master hub up
ip address add 10.77.0.$host/24 dev eth0
ip link set eth0 up
exec {python} "$@"
"""

# Every Python process notes the addresses that it turns to.
WITNESS = """
    import sys

    def note(event, arguments):
        if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
            with open({path!r}, "a") as contacts:
                print(arguments[1][0], file=contacts)

    sys.addaudithook(note)
"""

CUT_OFF = """
    import subprocess, sys
    from pathlib import Path
    import psutil
    sys.path.insert(0, {root!r})
    import mtc
    from tests.cluster.workloads import has_ended, held, holders
    from tests.scripts import eventually

    with mtc.Engine("site.toml") as engine:
        squares = held.partial(folder=".").map(range(12))
        eventually(lambda: len(holders(".")) == 2)
        node = psutil.Process(holders(".")[0])
        family = [node, *node.children()]
        subprocess.run(["ip", "link", "set", f"node{{node.pid}}", "down"], check=True)
        Path("gate").touch()
        print(squares.result(), len(engine.devices), engine.report().failed)
        eventually(lambda: all(map(has_ended, family)))
"""


def test_a_node_that_is_cut_off_costs_time_only_and_ends_itself(site_file, tmp_path):
    environment = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
    isolated = ["unshare", "--user", "--map-root-user", "--net", "bash", "-ec", NETWORK, "-"]
    if not all(shutil.which(name, path=environment["PATH"]) for name in ("ip", "unshare")):
        pytest.skip("needs iproute2 and unshare")
    trial = [*isolated, "ip", "link", "add", "type", "veth"]
    if subprocess.run(trial, env=environment, capture_output=True).returncode:
        pytest.skip("network namespaces are not allowed here")

    python = write_script(tmp_path, NODE_PYTHON.format(python=sys.executable), "python")
    python.chmod(0o755)
    keys = {"python": str(python), "interface": "hub", "job_dir": str(tmp_path)}
    site_file(extends="local", cpus_per_node=1, gpus_per_node=0, node_timeout="3s", **keys)
    script = write_script(tmp_path, CUT_OFF.format(root=str(Path(__file__).parents[2])))
    write_script(tmp_path, WITNESS.format(path=str(tmp_path / "contacts")), "sitecustomize.py")
    environment["PYTHONPATH"] = f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"
    command = [*isolated, sys.executable, script]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{SQUARES} 1 0\n"), done.stderr
    assert "it gave no answer for 3s" in done.stderr
    assert set((tmp_path / "contacts").read_text().split()) == {f"10.77.0.{n}" for n in (1, 2, 3)}
    (log,) = tmp_path.glob("mtc-*/job-1.log")
    assert "heard nothing from the driver" in log.read_text()
