"""The devices of many nodes, as one pool."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import logging
import math
import pickle
import shutil
import tempfile
from collections.abc import Callable
from typing import Any

import zmq

from mtc.cluster import multipart, notes
from mtc.cluster.notes import Frames
from mtc.cluster.parcels import Packer, unpack_events
from mtc.cluster.sources import Sources
from mtc.model.blobs import Blob
from mtc.model.errors import SiteError
from mtc.model.messages import Device, Joined, Kind, Left, Order, PoolEvent, Unusable
from mtc.model.records import Backlog

log = logging.getLogger("mtc.cluster")

TICK = 0.2
_SHORTEST_BUNDLE = 0.1  # A round trip through Dask costs a few milliseconds of processor time.
_ORDERS_A_SECOND = 800  # What the driver handles with time to spare.
_BLOB_SHARE = 4  # Shared arrays that no order is using may fill a quarter of a node's memory.
_NOTES_A_POLL = 256
_ANY_NODE = Backlog(ready_seconds={"cpu": 0.0}, kinds=frozenset({"cpu"}))


def bundle_seconds(devices: int) -> float:
    """Long enough that this many devices don't swamp the driver. It changes only by doubling."""
    needed = max(devices / _ORDERS_A_SECOND / _SHORTEST_BUNDLE, 1)
    return _SHORTEST_BUNDLE * 2 ** math.ceil(math.log2(needed))


@dataclasses.dataclass(eq=False)
class Node:
    link: int
    name: str
    job: int
    devices: dict[str, Device]
    packer: Packer


class ClusterPool:
    """The driver's end of a hub. Subclasses start the hub and see to where its nodes come from."""

    def __init__(self) -> None:
        self.kinds: frozenset[Kind] = frozenset({"cpu"})
        self.nodes: dict[int, Node] = {}  # By link.
        self._owners: dict[str, Node] = {}  # By device.
        self._counts: collections.Counter[Kind] = collections.Counter()
        self._announced: dict[Kind, float] = {}  # The bundle time that the scheduler knows.
        self._unsent: dict[Node, list[Order]] = {}
        self._lent: collections.deque[list[Blob]] = collections.deque()
        self._sources = Sources()
        self._events: list[PoolEvent] = []
        self._remarks: set[str] = set()
        self._greeted = False
        self._failure: SiteError | None = None
        self._hub_ready = False
        # A socket's path may have about 100 bytes.
        parent = None if len(tempfile.gettempdirb()) < 70 else "/tmp"
        self._private = tempfile.mkdtemp(prefix="mtc-hub-", dir=parent)
        self._endpoint = f"ipc://{self._private}/hub"
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        self._socket.hwm = self._socket.sndtimeo = 0
        self._socket.bind(self._endpoint)

    def send(self, order: Order) -> None:
        if node := self._owners.get(order.device):  # Or else its `Left` is on the way.
            self._unsent.setdefault(node, []).append(order)

    def fileno(self) -> int:
        return self._socket.fileno()

    def patience(self) -> float | None:
        return 0 if self._unsent or self._events or multipart.has_message(self._socket) else TICK

    def poll(self, backlog: Callable[[], Backlog]) -> list[PoolEvent]:
        self._flush()
        self._listen()
        if self._failure is None:
            self._tend(backlog)
        self._resize_bundles()
        events, self._events = self._events, []
        return events

    def close(self) -> None:
        self._context.destroy(linger=0)
        shutil.rmtree(self._private, ignore_errors=True)

    def await_nodes(self) -> None:
        """Wait for the first nodes, to learn whether there are GPUs."""
        try:
            while not (self.nodes and self._greeted and self._expects_no_more()):
                if self._failure:
                    raise self._failure
                self._socket.poll(int(TICK * 1000))
                self._listen()
                self._tend(lambda: _ANY_NODE)
        except BaseException:
            self.close()
            raise
        self.kinds |= set(+self._counts)

    def _expects_no_more(self) -> bool:
        return True

    def _tend(self, backlog: Callable[[], Backlog]) -> None:
        """Whatever has to be done as time passes."""

    def _fail(self, why: str) -> None:
        if self._failure is None:
            self._failure = SiteError(why)
            self._events.append(Unusable(None, self._failure))

    def _remark(self, text: str) -> None:
        """Once, though every node may have it to say."""
        if text not in self._remarks:
            self._remarks.add(text)
            log.warning("mtc: %s", text)

    def _tell(self, note: Any, frames: Frames | None = None) -> None:
        with contextlib.suppress(zmq.Again):  # The hub has ended, as `_tend` will find.
            multipart.send(self._socket, [pickle.dumps(note, 5), *(frames or ())])

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, {}
        for node, orders in unsent.items():
            self._ship(node, orders)

    def _ship(self, node: Node, orders: list[Order]) -> None:
        frames, blobs = node.packer.pack(orders)
        if blobs:
            self._lent.append(blobs)
        self._tell(notes.Outbound(node.link, [notes.Lent(blob) for blob in blobs]), frames)

    def _listen(self) -> None:
        for _ in range(_NOTES_A_POLL):
            if not multipart.has_message(self._socket):
                return
            head, *frames = multipart.receive(self._socket)
            self._hear(pickle.loads(head), frames)

    def _hear(self, note: Any, frames: Frames) -> None:
        match note:
            case notes.Inbound(link) if link in self.nodes:
                self._receive(self.nodes[link], unpack_events(frames))
            case notes.Hello():
                self._hub_ready = True
            case notes.Remark(text):
                self._remark(text)
            case notes.Borrowed():
                self._lent.popleft()
            case notes.NodeUp():
                self._add(note)
            case notes.NodeDown(link, why) if link in self.nodes:
                self._lose(self.nodes[link], why)
            case notes.AllGreeted():
                self._greeted = True

    def _receive(self, node: Node, events: list[PoolEvent]) -> None:
        for event in events:
            if isinstance(event, Unusable) and event.device:
                self._forget(node, [event.device])
        self._events += events

    def _add(self, note: notes.NodeUp) -> None:
        devices = {device.name: device for device in note.devices}
        packer = Packer(note.memory // _BLOB_SHARE, self._sources)
        node = self.nodes[note.link] = Node(note.link, note.name, note.job, devices, packer)
        for device in note.devices:
            self._owners[device.name] = node
            self._counts[device.kind] += 1
            self._announce(device, self._announced.setdefault(device.kind, _SHORTEST_BUNDLE))

    def _lose(self, node: Node, why: str) -> None:
        log.warning("mtc: node %s was lost (%s); its calls will run again", node.name, why)
        self._remove(node)

    def _remove(self, node: Node) -> None:
        self._events.extend(map(Left, node.devices))
        self._forget(node, list(node.devices))
        self._unsent.pop(node, None)
        del self.nodes[node.link]

    def _forget(self, node: Node, names: list[str]) -> None:
        for name in names:
            if device := node.devices.pop(name, None):
                del self._owners[name]
                self._counts[device.kind] -= 1

    def _announce(self, device: Device, seconds: float) -> None:
        self._events.append(Joined(dataclasses.replace(device, bundle_seconds=seconds)))

    def _resize_bundles(self) -> None:
        for kind, count in self._counts.items():
            if (seconds := bundle_seconds(count)) != self._announced[kind]:
                self._announced[kind] = seconds
                for name, node in self._owners.items():
                    if node.devices[name].kind == kind:
                        self._announce(node.devices[name], seconds)
