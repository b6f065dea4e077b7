"""The hub's connection to one node, over Dask's comms.

Parcels go straight to the worker and are no Dask tasks. A task would cost milliseconds, could
overtake another, and would be run again by Dask, behind the back of the vote.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import os
import pickle
import time
from collections.abc import Awaitable, Callable
from typing import Any

from distributed.comm import Comm, connect
from distributed.core import clean_exception, send_recv

from mtc.cluster.durations import format_duration
from mtc.cluster.host import for_dask, install
from mtc.cluster.notes import Frames
from mtc.cluster.placement import Facts
from mtc.model.errors import SiteError
from mtc.model.messages import Device

_LONGEST_PING_INTERVAL = 5.0
_CLOSE_SECONDS = 2.0


async def first_of(*work: Awaitable[Any]) -> Any:
    """The outcome of whichever ends first. The others are cancelled."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


class Route:
    """Calls a Dask worker's handlers, directly or by way of the scheduler at `relay`."""

    def __init__(self, address: str, connection: dict[str, Any], relay: str | None = None) -> None:
        self.address = address
        self._connection = connection
        self._relay = relay
        self._comms: list[Comm] = []
        self._idle: list[Comm] = []

    async def call(self, **message: Any) -> Any:
        if not self._idle:
            comm = await connect(self._relay or self.address, **self._connection)
            self._comms.append(comm)
        else:
            comm = self._idle.pop()
        if self._relay:
            message = {"op": "proxy", "worker": self.address, "msg": message}
        answer = await send_recv(comm, **message)
        self._idle.append(comm)
        return answer

    def abort(self) -> None:
        self._idle.clear()
        while self._comms:
            self._comms.pop().abort()


class Link:
    def __init__(self, route: Route, timeout: float) -> None:
        self._route = route
        self._timeout = timeout
        self._operation = f"mtc_{os.urandom(8).hex()}"
        self._outbox: list[Frames] = []
        self._posted = asyncio.Event()
        self._clock: collections.deque[tuple[float, float]] = collections.deque(maxlen=8)

    async def greet(self) -> Facts:
        lease = 2 * self._timeout
        arguments = pickle.dumps((self._operation, lease), 4)
        async with asyncio.timeout(max(self._timeout, 60)):
            answer = await self._route.call(
                op="run", function=pickle.dumps(install, 4), args=arguments
            )
        if answer["status"] != "OK":
            raise SiteError(repr(clean_exception(**answer)[1]))
        return Facts(*answer["result"])

    async def start(self, options: dict[str, Any]) -> tuple[list[Device], str | None]:
        """The node's devices, and what the user should know of those that it can't use."""
        answer = await first_of(self._ask("start", options=pickle.dumps(options)), self._watch())
        await self._ping()  # Learns its clock,
        await self._ping()  # and tells it.
        return pickle.loads(answer)

    def post(self, frames: Frames) -> None:
        self._outbox.append(frames)
        self._posted.set()

    async def carry(self, deliver: Callable[[list[Frames]], None]) -> None:
        """Move parcels both ways, and raise once the node is lost."""
        await first_of(self._send(), self._receive(deliver), self._watch())

    async def close(self) -> None:
        with contextlib.suppress(Exception):  # If it doesn't hear, its lease runs out.
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._route.call(op=self._operation, verb="close")
        self._route.abort()

    async def _ask(self, verb: str, **arguments: Any) -> Any:
        answer = await self._route.call(op=self._operation, verb=verb, **arguments)
        if answer is None or "closed" in answer:
            raise SiteError(answer["closed"] if answer else "it has closed")
        return answer["result"]

    async def _send(self) -> None:
        while await self._posted.wait():
            self._posted.clear()
            await self._ask("send", parcels=for_dask(self._take()))

    def _take(self) -> list[Frames]:
        parcels, self._outbox = self._outbox, []
        return parcels

    async def _receive(self, deliver: Callable[[list[Frames]], None]) -> None:
        while True:
            deliver(await self._ask("receive"))

    async def _watch(self) -> None:
        interval = min(self._timeout / 6, _LONGEST_PING_INTERVAL)
        while True:
            await asyncio.sleep(interval)
            await self._ping()

    async def _ping(self) -> None:
        """See that the node answers, and tell it how far its clock is from ours."""
        trip, ahead = min(self._clock, default=(0.0, 0.0))
        sent = time.time()
        ping = asyncio.ensure_future(self._ask("ping", ahead=ahead if abs(ahead) > trip else 0.0))
        try:
            # In steps, so that a pause of this process is not held against the node.
            for _ in range(6):
                await asyncio.wait([ping], timeout=self._timeout / 6)
                if ping.done():
                    back = time.time()
                    self._clock.append((back - sent, ping.result() - (sent + back) / 2))
                    return
        finally:
            ping.cancel()
        raise SiteError(f"it gave no answer for {format_duration(self._timeout)}")
