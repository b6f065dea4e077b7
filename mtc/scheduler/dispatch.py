"""Turns ready calls into orders for the devices that have room."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from mtc.model.indexing import NO_IDS, distinct, locate, run_of
from mtc.model.messages import DRIVER, JOURNAL, Order, Replica
from mtc.model.results import merged
from mtc.scheduler.bundle import Bundle
from mtc.scheduler.costs import Costs
from mtc.scheduler.cutting import Cut
from mtc.scheduler.events import Settings
from mtc.scheduler.fleet import Booking, Fleet, Seat
from mtc.scheduler.graph import Graph
from mtc.scheduler.health import Health
from mtc.scheduler.lanes import Lane, kinds_of
from mtc.scheduler.upcoming import Upcoming

_MOST_IN_DRIVER = 1 << 16
_FULL_REACH = 1 << 14
_BULKY_DEPTH = 32
_PATIENCE = 2  # In bundle times.
_SPOT_CHECK = 8  # A spot check is this many times smaller than a bundle.


class Flight(NamedTuple):
    """An order that has not been answered."""

    bundle: Bundle
    seat: Seat
    booking: Booking


class Dispatcher:
    def __init__(
        self, settings: Settings, graph: Graph, fleet: Fleet, costs: Costs, health: Health
    ) -> None:
        self.flights: dict[int, Flight] = {}
        self.lookups: dict[int, Bundle] = {}  # Orders that are with the journal.
        self.homes: dict[str, str] = {}  # Where each stateful kernel has its state.
        self._settings = settings
        self._graph = graph
        self._fleet = fleet
        self._costs = costs
        self._health = health
        self._upcoming = Upcoming(graph)
        self._numbers = itertools.count(1)
        self._half_placed: list[Bundle] = []
        self._reach: dict[Lane, float] = {}  # The most calls for each seed, where limited.
        self._orders: list[Order] = []
        self._now = 0.0

    def dispatch(self, now: float) -> list[Order]:
        self._now = now
        if self._half_placed:
            self._place_second_replicas()
        for where in self._graph.ready.places():
            self._serve(where)
        orders, self._orders = self._orders, []
        for order in orders:
            order.orders_out = len(self.flights)
        return orders

    def _serve(self, where: str) -> None:
        graph, fleet = self._graph, self._fleet
        models = fleet.models(*kinds_of(where))
        for group in graph.ready.by_urgency(where):
            for number in sorted(group, key=self._turn) if len(group) > 1 else group:
                lane, queue = graph.lanes[number], graph.ready.queues[number]
                if where in (DRIVER, JOURNAL):
                    self._send_to_driver(number, lane)
                for model in models:
                    while queue.count and self._send_bundle(number, lane, model):
                        pass
            if where not in (DRIVER, JOURNAL) and not any(map(fleet.has_room, models)):
                return

    def _turn(self, number: int) -> int:
        """Consumers go first, and a pipeline's last stage first of all, to free values."""
        first = self._graph.ready.queues[number].first
        return -first if self._graph.calls.edge_count[first] else first

    def _is_ahead(self, number: int) -> bool:
        """Whether a lane should wait, since consumers on other devices have enough piled up."""
        queues = self._graph.ready.queues
        if self._graph.store.nbytes < self._settings.most_stored_bytes or not self.flights:
            return False
        turn = self._turn(number)
        return any(
            queue.count and self._turn(other) < min(turn, 0) for other, queue in queues.items()
        )

    def land(self, number: int) -> Bundle:
        """Forget an order that was answered or lost."""
        bundle, seat, booking = self.flights.pop(number)
        del seat.orders[number]
        self._fleet.book(booking, False)
        self._fleet.refresh(seat)
        bundle.out -= 1
        return bundle

    def learn_reach(self, bundle: Bundle, done: int) -> None:
        """Grow bundles less where most of one came back undone, or the work would be quadratic."""
        lane = bundle.lane
        if 2 * done < len(bundle.ids) and len(bundle.sources):
            self._reach[lane] = max(2 * done / bundle.seeds, 2)
        elif done == len(bundle.ids) and lane in self._reach:
            self._reach[lane] *= 2
            if self._reach[lane] > _FULL_REACH:
                del self._reach[lane]

    def _send_to_driver(self, number: int, lane: Lane) -> None:
        cut = Cut(self._graph, number, next(self._numbers), np.zeros(self._costs.profiles))
        cut.seed(_MOST_IN_DRIVER)
        if cut.count:
            reach = min(cut.count * self._reach.get(lane, math.inf), _MOST_IN_DRIVER)
            cut.grow(int(reach), others_idle=False)
            bundle = self._bundle(lane, cut)
            if lane.where == JOURNAL:
                self.lookups[bundle.number] = bundle
            self._orders.append(Order(bundle.number, lane.where, bundle.batches, bundle.imports))

    def _first_seat(self, lane: Lane, model: str, brief: bool) -> tuple[Seat, Booking] | None:
        fleet = self._fleet
        avoid: Collection[str] = lane.disputed_on or ()
        if lane.stateful:
            home = self.homes.get(lane.stateful) or next(iter(fleet.usable[model]))
            avoid = fleet.usable[model].keys() - {home}
        elif not fleet.others_exist(model, avoid):
            avoid = ()
        for seat in fleet.free(model, brief, avoid):
            if (booking := fleet.booking(seat, lane)) is not None:
                return seat, booking
        return None

    def _send_bundle(self, number: int, lane: Lane, model: str) -> bool:
        """False if the lane must wait for this model."""
        awaits_replica = lane.verify and any(b.devices[0].model == model for b in self._half_placed)
        if awaits_replica or self._is_ahead(number):
            return False
        profile = self._graph.calls.profile.item(self._graph.ready.queues[number].first)
        some_device = next(iter(self._fleet.usable[model].values())).device
        brief = self._costs.is_brief(some_device, profile) and not lane.runs_alone
        if (found := self._first_seat(lane, model, brief)) is None:
            return False
        seat, booking = found
        checked = lane.verify is True or (
            lane.verify == "sample" and self._health.owes_check(seat.device.name)
        )
        if (cut := self._cut(number, profile, seat, checked)) is None:
            return False
        if cut.count:
            bundle = self._bundle(lane, cut)
            bundle.checked, bundle.brief = checked, brief
            self._place(bundle, seat, booking)
        return True

    def _cut(self, number: int, profile: int, seat: Seat, checked: bool) -> Cut | None:
        """None if faster devices will finish sooner without this one."""
        graph, fleet, costs, device = self._graph, self._fleet, self._costs, seat.device
        lane, queue = graph.lanes[number], graph.ready.queues[number]
        replicas = 2 if lane.verify is True else 1
        rivals = {m: max(len(fleet.usable[m]) / replicas, 1) for m in fleet.models(*lane.kinds)}
        chained = graph.calls.chained.item(queue.first)
        seeds, depth = costs.quota(device, profile, queue.count, rivals, chained, not seat.orders)
        if not seeds:
            return None
        shares = costs.shares(device) * (_SPOT_CHECK if checked and lane.verify == "sample" else 1)
        cut = Cut(graph, number, next(self._numbers), shares)
        most = 1 if lane.family == "command" else lane.isolate or 2**31
        cut.seed(min(seeds, most))
        if not cut.count:
            return cut
        if lane.family == "function" and not checked and costs.is_bulky(device, profile):
            # Its time is mostly that of freezing results, which a chain in one bundle is spared.
            cut.make_room(_BULKY_DEPTH)
            depth = max(depth, _BULKY_DEPTH)
        seeds_weight = cut.weight
        reach = min(cut.count * min(depth, self._reach.get(lane, math.inf)), most)
        cut.grow(int(reach), fleet.has_idle(device.model, besides=1 + checked))
        if chained:
            costs.grew(profile, cut.weight / seeds_weight * (2 if cut.weight >= 1 else 1))
        return cut

    def _place(self, bundle: Bundle, seat: Seat, booking: Booking) -> None:
        lane, device, default = bundle.lane, seat.device, self._settings.verify
        styles = {(batch.task.family, batch.task.verify(default)) for batch in bundle.batches}
        mixed = len(styles) > 1 and device.kind == "gpu"
        bundle.checked |= mixed and any(verify for _, verify in styles)
        if lane.verify == "sample":
            self._health.sampled(device.name, len(bundle.ids), bundle.checked)
        replicas = [Replica(0, True)]
        if bundle.checked:
            second = Replica(1, lane.by_value or lane.disputed_on is not None)
            # An unverified function runs once, so its device must count the votes on its inputs.
            if mixed or not self._fleet.others_exist(device.model, [device.name]):
                replicas.append(second)
            else:
                bundle.unplaced.append(second)
                self._half_placed.append(bundle)
        self._order(bundle, seat, booking, tuple(replicas))
        self._place_second_replicas()

    def _place_second_replicas(self) -> None:
        for bundle in self._half_placed[:]:
            if bundle.unplaced:
                first = bundle.devices[0]
                avoid = [first.name] if self._fleet.others_exist(first.model, [first.name]) else []
                for seat in self._fleet.free(first.model, bundle.brief, avoid):
                    if (booking := self._fleet.booking(seat, bundle.lane)) is not None:
                        self._order(bundle, seat, booking, (bundle.unplaced.pop(),))
                        break
            if not bundle.unplaced:
                self._half_placed.remove(bundle)

    def stranded(self) -> list[Bundle]:
        """Bundles whose second replica has no device of its model left to run on."""
        return [b for b in self._half_placed if not self._fleet.usable[b.devices[0].model]]

    def _bundle(self, lane: Lane, cut: Cut) -> Bundle:
        graph, ids = self._graph, cut.ids()
        rows = run_of(ids)
        batches = [entry.batch.only(own) for entry, own in graph.by_entry(ids)]
        producers, targets = graph.producers(ids)
        imported = sources = NO_IDS
        imports = []
        if len(producers):
            sources = locate(ids, producers)
            inside = sources >= 0
            imported = distinct(producers[~inside])
            pieces = graph.store.gather(imported)
            imports = merged([(imported[some], values) for some, values in pieces])
            sources, targets = sources[inside], targets[inside]
        tries = graph.calls.tries[rows]
        again = bool(np.count_nonzero(tries))
        unwanted = NO_IDS
        # Where votes undo bundles, a value left on the device would mean more to redo.
        if not (self._settings.journal or lane.by_value or (lane.verify and lane in self._reach)):
            holds = graph.store.holds[rows]
            unneeded = holds < (np.bincount(sources, minlength=len(ids)) if len(sources) else 0)
            if np.count_nonzero(unneeded):
                unwanted = ids[unneeded & (tries == 0) if again else unneeded]
        return Bundle(
            number=next(self._numbers),
            lane=lane,
            cut=self._now,
            ids=ids,
            seeds=cut.seeds,
            batches=batches,
            imports=imports,
            imported=imported,
            sources=sources,
            targets=targets,
            unwanted=unwanted,
            tries=tries.copy() if again else None,
        )

    def _order(
        self, bundle: Bundle, seat: Seat, booking: Booking, replicas: tuple[Replica, ...]
    ) -> None:
        lane, device, number = bundle.lane, seat.device, next(self._numbers)
        self.flights[number] = Flight(bundle, seat, booking)
        bundle.devices.append(device)
        bundle.out += 1
        seat.orders[number] = bundle.brief
        seat.warm = True
        if lane.stateful:
            self.homes[lane.stateful] = device.name
        self._fleet.book(booking, True)
        self._fleet.refresh(seat)
        cores = self._fleet.cores(device.node)
        self._orders.append(
            Order(
                number,
                device.name,
                bundle.batches,
                bundle.imports,
                bundle.unwanted,
                replicas,
                checked=bundle.checked,
                default_verify=self._settings.verify,
                place=seat.place,
                tries=bundle.tries,
                faults=self._settings.faults,
                # Replicas on two devices must run the same calls, so neither may stop early.
                patience=None if bundle.checked else _PATIENCE * device.bundle_seconds,
                timeout=lane.timeout,
                isolated=bool(lane.isolate),
                run=self._settings.run,
                directory=max(batch.task.directory for batch in bundle.batches),
                gpus=",".join(gpu.device.visible for gpu in booking.gpus) or None,
                upcoming=self._upcoming.beside(bundle.batches[0].task, device.kind, cores),
            )
        )
