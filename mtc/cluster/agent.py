"""What each node of a job runs: `python -m mtc.cluster.agent FOLDER JOB`."""

from __future__ import annotations

import asyncio
import json
import os
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

from dask.system import CPU_COUNT
from distributed.comm import get_address_host
from distributed.utils import get_ip

from mtc.cluster import servers, tls
from mtc.cluster.folder import RunFolder
from mtc.cluster.host import Host
from mtc.cluster.link import first_of

_CONNECT_SECONDS = 30


class Pilot:
    """Ties a Dask worker to its job."""

    def __init__(self, folder: RunFolder, job: int) -> None:
        self.host: asyncio.Future[Host] = asyncio.Future()
        self._job = job
        self._started = float(folder.start_stamp(job).read_text())

    def adopt(self, host: Host) -> tuple[int, float]:
        """Returns the job's number and age."""
        self.host.set_result(host)
        return self._job, max(time.time() - self._started, 0.0)


def granted_cores() -> int:
    """Where no cgroup holds a job to its share of a node, the batch system's variables say it."""
    if slurm := os.environ.get("SLURM_CPUS_ON_NODE"):
        return min(int(slurm), CPU_COUNT)
    # PBS and LSF say 1 for a whole node too.
    lsf = os.environ.get("LSB_MCPU_HOSTS", "").split()[1::2]
    slots = int(os.environ.get("NCPUS") or max(map(int, lsf), default=1))
    return min(slots, CPU_COUNT) if slots > 1 else CPU_COUNT


async def serve(folder: RunFolder, job: int) -> str:
    """Work for the driver until it is gone. Returns why this node ended."""
    if not folder.credentials.exists():
        return "the run that submitted this job is over"
    ticket = json.loads(folder.ticket.read_text())
    address = ticket["address"]
    servers.prepare_process(ticket["node_timeout"])
    # Dask makes a folder for what it spills, which here is nothing, and a kill would leave it.
    with tempfile.TemporaryDirectory(prefix="mtc-dask-") as scratch:
        worker = servers.Worker(
            address,
            host=get_ip(get_address_host(address)),  # Our end of the route to the driver.
            protocol="tls",
            security=tls.security(folder.credentials),
            nthreads=granted_cores(),
            memory_limit=0,
            local_directory=scratch,
            death_timeout=_CONNECT_SECONDS,
        )
    worker.pilot = pilot = Pilot(folder, job)
    try:
        await worker
    except Exception as error:
        return (
            f"it can't reach the driver at {address} ({error.__cause__ or error}). "
            "Set the site's interface to one of the driver's that the nodes can reach"
        )
    try:
        host = await asyncio.wait_for(pilot.host, 2 * _CONNECT_SECONDS)
    except TimeoutError:
        return f"the driver never connected to {worker.address}; is a firewall in the way?"
    terminated = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
    await first_of(asyncio.shield(host.closed), worker.finished(), terminated.wait())
    await host.close("its job was ended" if terminated.is_set() else "the driver is gone")
    await asyncio.sleep(0.05)  # Lets the last answers leave.
    return host.closed.result()


def main() -> None:
    folder, job = RunFolder(Path(sys.argv[1])), int(sys.argv[2])
    why = asyncio.new_event_loop().run_until_complete(serve(folder, job))
    print(f"mtc: the node on {socket.gethostname()} ends: {why}", flush=True)
    os._exit(0)  # Dask's own way out can wait for ever on a peer that has gone.


if __name__ == "__main__":
    main()
