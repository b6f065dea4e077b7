"""The process that runs a site for a driver: Dask's scheduler, the hub and the batch jobs.

Being a process of its own, it goes on while a script holds the interpreter's lock, and it cancels
the jobs of a driver that was killed.
"""

from __future__ import annotations

import asyncio
import json
import os
import pickle
import shutil
import signal
import sys
from pathlib import Path
from typing import Any

from mtc.cluster import notes, servers, tls
from mtc.cluster.batch import BatchSystem
from mtc.cluster.hub import Hub
from mtc.cluster.jobs import Jobs
from mtc.cluster.link import Route, first_of
from mtc.cluster.notes import Charter
from mtc.cluster.placement import Placement
from mtc.model.errors import SiteError


async def serve(charter: Charter) -> None:
    site, folder = charter.site, charter.folder
    system = BatchSystem(site, folder)
    tls.write_credentials(folder.credentials)
    security = tls.security(folder.credentials)
    try:
        scheduler = await servers.Scheduler(
            host=charter.host, port=site.port, protocol="tls", security=security, dashboard=False
        )
    except RuntimeError as error:
        why = error.__cause__ or error
        raise SiteError(f"the driver can't listen at {charter.host}:{site.port}: {why}") from None
    ticket = {"address": scheduler.address, "node_timeout": site.node_timeout}
    folder.ticket.write_text(json.dumps(ticket))

    connection = security.get_connection_args("client")
    placement = Placement(site, charter.demand)
    hub = Hub(charter.endpoint, placement, lambda at: Route(at, connection), site.node_timeout)
    jobs = Jobs(system, site.submits, hub.tell)

    def obey(note: Any) -> None:
        if isinstance(note, notes.StartJob):
            jobs.start(note)
        else:
            hub.drop(note.job)
            jobs.end(note.job)

    async def members() -> list[str]:
        return list(scheduler.workers)

    hub.on_note = obey
    try:
        await hub.run(members, jobs.watch(hub.jobs.values), _until_dismissed(charter.driver, jobs))
    finally:
        if uncancelled := await jobs.close():
            raise SiteError(f"these jobs could not be cancelled: {', '.join(uncancelled)}")


async def _until_dismissed(driver: int, jobs: Jobs) -> None:
    terminated = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
    while os.getppid() == driver and not terminated.is_set():
        await first_of(terminated.wait(), asyncio.sleep(0.25))
    jobs.cancel_all()  # At once, since a frozen node may keep the hub from closing for a while.


def main() -> None:
    charter: Charter = pickle.load(sys.stdin.buffer)
    servers.prepare_process(charter.site.node_timeout)
    code = 0
    try:
        asyncio.new_event_loop().run_until_complete(serve(charter))
    except SiteError as error:
        charter.folder.farewell.write_text(str(error))
        code = 2
    finally:
        if os.getppid() != charter.driver:
            charter.folder.close(keep_logs=charter.site.submits)
            shutil.rmtree(Path(charter.endpoint.removeprefix("ipc://")).parent, ignore_errors=True)
    os._exit(code)  # Nodes take the loss of their connection as the order to end.


if __name__ == "__main__":
    main()
