"""A pool on the workers of a Dask cluster that the user already has."""

from __future__ import annotations

import asyncio
import concurrent.futures
import time
from collections.abc import Callable
from typing import Any

from mtc.cluster import notes
from mtc.cluster.hub import Hub
from mtc.cluster.link import Route
from mtc.cluster.notes import Demand, Frames
from mtc.cluster.placement import Placement
from mtc.cluster.pool import ClusterPool, log
from mtc.cluster.site import Site
from mtc.model.errors import SiteError
from mtc.model.records import Backlog

_NODE_TIMEOUT = Site.model_fields["node_timeout"].default
_CLOSE_SECONDS = 3.0
_QUIET_SECONDS = 5.0  # With no worker for this long, say what the run is waiting for.


class ClientPool(ClusterPool):
    """Its hub runs on the client's own event loop. The cluster is left as it was found."""

    def __init__(self, client: Any, demand: Demand) -> None:
        if client.asynchronous or client.status != "running":
            raise SiteError(f"site needs a running Dask client that is not asynchronous: {client}")
        super().__init__()
        self._client = client
        self._loop = client.loop.asyncio_loop
        self._dismissed = asyncio.Event()
        self._unfit: str | None = None
        self._empty_since: float | None = time.monotonic()
        self._hub = asyncio.run_coroutine_threadsafe(self._serve(demand), self._loop)
        self.await_nodes()

    async def _serve(self, demand: Demand) -> None:
        client = self._client
        relay = client.scheduler.address if client.direct_to_workers is False else None
        hub = Hub(
            self._endpoint,
            Placement(None, demand),
            lambda address: Route(address, client.connection_args, relay),
            _NODE_TIMEOUT,
        )
        await hub.run(lambda: client.scheduler.ncores(), self._dismissed.wait())

    def close(self) -> None:
        if not self._hub.done() and self._loop.is_running():
            self._loop.call_soon_threadsafe(self._dismissed.set)
            concurrent.futures.wait([self._hub], _CLOSE_SECONDS)
        super().close()

    def _hear(self, note: object, frames: Frames) -> None:
        if isinstance(note, notes.NodeUnfit):
            self._unfit = note.why
            log.warning("mtc: a Dask worker can't be used: %s", note.why)
        elif isinstance(note, notes.AllGreeted) and self._unfit and not self.nodes:
            self._fail(
                f"none of the Dask cluster's workers can be used: {self._unfit}. If only its "
                "scheduler can be reached, make the Client with direct_to_workers=False"
            )
        else:
            super()._hear(note, frames)

    def _tend(self, backlog: Callable[[], Backlog]) -> None:
        if self._hub.done() or self._client.status in ("closing", "closed"):
            error = self._hub.done() and not self._hub.cancelled() and self._hub.exception()
            self._fail(
                "the Dask client was closed, or lost its scheduler, while the engine ran"
                + (f" ({error!r})" if error else "")
            )
        elif self.nodes:
            self._empty_since = time.monotonic()
        elif self._empty_since and time.monotonic() - self._empty_since > _QUIET_SECONDS:
            log.warning("mtc: waiting for the Dask cluster to have workers; try cluster.scale(n)")
            self._empty_since = None
