"""Stands between a pool and its nodes, so that Dask's work is kept off the engine's thread."""

from __future__ import annotations

import asyncio
import itertools
import pickle
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import zmq

from mtc.cluster import multipart, notes
from mtc.cluster.link import Link, Route, first_of
from mtc.cluster.notes import Frames
from mtc.cluster.placement import Facts, Placement
from mtc.model.errors import SiteError

Members = Callable[[], Awaitable[Iterable[str]]]

_CENSUS_SECONDS = 0.1  # For every 100 workers, and at the least.
_REJOIN_SECONDS = 5.0


class Hub:
    """Makes a node of each Dask worker, and carries parcels between the nodes and the pool."""

    def __init__(
        self,
        endpoint: str,
        placement: Placement,
        route: Callable[[str], Route],
        node_timeout: float,
    ) -> None:
        self.on_note: Callable[[Any], None] = lambda note: None  # For notes about jobs.
        self.jobs: dict[int, int] = {}  # By link.
        self._placement = placement
        self._route = route
        self._node_timeout = node_timeout
        self._numbers = itertools.count()
        self._links: dict[int, Link] = {}
        self._stays: dict[int, asyncio.Task[None]] = {}
        self._known: set[str] = set()  # Dask workers, by address.
        self._greeting: set[int] = set()
        self._loop = asyncio.get_running_loop()
        self._context = zmq.Context()
        self._socket: Any = self._context.socket(zmq.DEALER)
        self._socket.hwm = 0
        self._socket.connect(endpoint)
        self._loop.add_reader(self._socket.FD, self._read)
        self.tell(notes.Hello())

    async def run(self, members: Members, *duties: Awaitable[Any]) -> None:
        """Serve the workers that `members` lists, until one of `duties` ends."""
        try:
            await first_of(self._take_census(members), *duties)
        finally:
            await self._close()

    async def _take_census(self, members: Members) -> None:
        while True:
            present = set(await members())
            for address in present - self._known:
                number = next(self._numbers)
                self._greeting.add(number)
                self._stays[number] = asyncio.create_task(self._stay(number, address))
            self._known = present
            await asyncio.sleep(_CENSUS_SECONDS * max(len(present) / 100, 1))

    def tell(self, note: Any, frames: Frames | None = None) -> None:
        if self._socket.closed:
            return
        multipart.send(self._socket, [pickle.dumps(note), *(frames or ())])
        self._loop.call_soon(self._read)  # Sending can swallow the socket's signal of a message.

    def drop(self, job: int) -> None:
        """Let go of a job's nodes."""
        for number in [number for number, own in self.jobs.items() if own == job]:
            del self.jobs[number]
            self._stays[number].cancel()

    async def _close(self) -> None:
        stays = list(self._stays.values())
        for stay in stays:
            stay.cancel()
        await asyncio.gather(*stays, return_exceptions=True)
        self._loop.remove_reader(self._socket.FD)
        self._context.destroy(linger=0)

    def _read(self) -> None:
        while not self._socket.closed and multipart.has_message(self._socket):
            head, *frames = multipart.receive(self._socket)
            note = pickle.loads(head)
            if not isinstance(note, notes.Outbound):
                self.on_note(note)
                continue
            if note.blobs:
                self.tell(notes.Borrowed())
            if link := self._links.get(note.link):
                link.post([*frames, *(blob.view for blob in note.blobs)])

    async def _stay(self, number: int, address: str) -> None:
        link = Link(self._route(address), self._node_timeout)
        facts = name = None
        try:
            facts = await link.greet()
            self.jobs[number] = facts.job
            options = self._placement.admit(facts)
            name = options["name"]
            await self._admit(number, link, facts, options)
            await link.carry(lambda parcels: self._pass_on(number, parcels))
        except Exception as error:
            if number in self._links:
                self.tell(notes.NodeDown(number, _describe(error)))
                if facts and facts.job == notes.NO_JOB:  # The user's worker may yet come back.
                    self._loop.call_later(_REJOIN_SECONDS, lambda: self._known.discard(address))
            else:
                self.tell(_unfit(address, facts, error))
        finally:
            self._links.pop(number, None)
            self.jobs.pop(number, None)
            self._placement.dismiss(name or "")
            self._greeted(number)
            try:
                await link.close()
            finally:
                del self._stays[number]

    async def _admit(self, number: int, link: Link, facts: Facts, options: dict[str, Any]) -> None:
        name = options["name"]
        devices, remark = await link.start(options)
        if remark:
            self.tell(notes.Remark(remark))
        devices = self._placement.choose(name, facts, devices)
        self._links[number] = link
        self.tell(notes.NodeUp(number, name, devices, facts.memory, facts.job, facts.age))
        self._greeted(number)

    def _greeted(self, number: int) -> None:
        if number in self._greeting:
            self._greeting.remove(number)
            if not self._greeting:
                self.tell(notes.AllGreeted())

    def _pass_on(self, number: int, parcels: list[Frames]) -> None:
        for frames in parcels:
            self.tell(notes.Inbound(number), frames)


def _describe(error: Exception) -> str:
    if isinstance(error, SiteError):
        return str(error)
    return "its connection broke" if isinstance(error, OSError) else repr(error)


def _unfit(address: str, facts: Facts | None, error: Exception) -> notes.NodeUnfit:
    if facts:
        return notes.NodeUnfit(facts.job, f"{facts.name}: {_describe(error)}")
    if isinstance(error, OSError):
        why = f"the driver can't connect to the Dask worker at {address} ({error!r})"
    else:
        why = f"the Dask worker at {address} can't load mtc ({error}); install it there"
    return notes.NodeUnfit(notes.NO_JOB, why)
