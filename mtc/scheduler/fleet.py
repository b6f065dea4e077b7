"""The devices, and which of them can take another order."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mtc.model.messages import Device
from mtc.scheduler.lanes import Lane

_COLD, _IDLE, _QUEUE = "cold", "idle", "queue"


@dataclass(eq=False)
class Seat:
    device: Device
    place: int
    orders: dict[int, bool] = field(default_factory=dict)  # Whether another may queue behind each.
    usable: bool = True
    warm: bool = False  # Its worker has been started.
    lent: bool = False  # A command on another core uses this one too.
    shared: float = 0.0  # The part of this GPU that commands use.


class Booking(NamedTuple):
    """What a command takes besides its own core."""

    cores: tuple[Seat, ...] = ()
    gpus: tuple[Seat, ...] = ()
    share: float = 0.0


class Fleet:
    def __init__(self) -> None:
        self.seats: dict[str, Seat] = {}
        self.usable: dict[str, dict[str, Seat]] = {}  # By model, then by name.
        self._kinds: dict[str, str] = {}
        self._free: dict[tuple[str, str], dict[str, Seat]] = collections.defaultdict(dict)
        self._nodes: dict[tuple[str, str], dict[str, Seat]] = collections.defaultdict(dict)
        self._places = itertools.count(0, 2)

    def join(self, device: Device) -> None:
        if seat := self.seats.get(device.name):
            seat.device = device
            return
        seat = self.seats[device.name] = Seat(device, next(self._places))
        self._kinds[device.model] = device.kind
        self.usable.setdefault(device.model, {})[device.name] = seat
        self._nodes[device.node, device.kind][device.name] = seat
        self.refresh(seat)

    def retire(self, name: str) -> None:
        """Give a device no more orders."""
        if (seat := self.seats.get(name)) and seat.usable:
            seat.usable = False
            del self.usable[seat.device.model][name]
            del self._nodes[seat.device.node, seat.device.kind][name]
            self.refresh(seat)

    def models(self, *kinds: str) -> list[str]:
        return [m for kind in kinds for m, s in self.usable.items() if s and self._kinds[m] == kind]

    def refresh(self, seat: Seat) -> None:
        """File a seat anew after a change to its orders."""
        name, model = seat.device.name, seat.device.model
        for state in (_COLD, _IDLE, _QUEUE):
            self._free[model, state].pop(name, None)
        if not seat.usable or seat.lent:
            return
        if not seat.orders:
            self._free[model, _IDLE if seat.warm else _COLD][name] = seat
        elif len(seat.orders) == 1 and all(seat.orders.values()):
            self._free[model, _QUEUE][name] = seat

    def stall(self, seat: Seat) -> None:
        """Its orders are taking longer than expected, so let none queue behind them."""
        seat.orders = dict.fromkeys(seat.orders, False)
        self.refresh(seat)

    def has_room(self, model: str) -> bool:
        free = self._free
        return bool(free[model, _IDLE] or free[model, _COLD] or free[model, _QUEUE])

    def has_idle(self, model: str, besides: int) -> bool:
        return len(self._free[model, _IDLE]) + len(self._free[model, _COLD]) > besides

    def free(self, model: str, queue: bool, avoid: Collection[str] = ()) -> Iterator[Seat]:
        """Seats that can take an order, best first. With `queue`, it may wait behind another."""
        for state in (_IDLE, _COLD, _QUEUE) if queue else (_IDLE, _COLD):
            seats = self._free[model, state].items()
            # The one that was busy last has the warmest caches.
            for name, seat in reversed(seats) if state == _IDLE else seats:
                if name not in avoid:
                    yield seat

    def others_exist(self, model: str, names: Collection[str]) -> bool:
        usable = self.usable.get(model, ())
        return len(usable) > len(names) or any(name not in names for name in usable)

    def booking(self, seat: Seat, lane: Lane) -> Booking | None:
        """The further cores and GPUs that a command on this seat needs, if they are free."""
        if lane.cores == 1 and not lane.gpu_share:
            return Booking()
        cores = self._nodes[seat.device.node, "cpu"].values()
        spare = [core for core in cores if core is not seat and not core.orders and not core.lent]
        more = min(lane.cores, len(cores)) - 1
        share, count = min(lane.gpu_share, 1), max(int(lane.gpu_share), lane.gpu_share > 0)
        gpus = self._nodes[seat.device.node, "gpu"].values()
        roomy = sorted((gpu for gpu in gpus if gpu.shared + share < 1.001), key=lambda g: g.shared)
        if len(spare) < more or len(roomy) < count:
            return None
        return Booking(tuple(spare[:more]), tuple(roomy[:count]), share)

    def cores(self, node: str) -> int:
        return len(self._nodes[node, "cpu"])

    def most_gpus(self) -> int:
        """On any one node."""
        return max((len(s) for (_, kind), s in self._nodes.items() if kind == "gpu"), default=0)

    def book(self, booking: Booking, taken: bool) -> None:
        for core in booking.cores:
            core.lent = taken
            self.refresh(core)
        for gpu in booking.gpus:
            gpu.shared += booking.share if taken else -booking.share
