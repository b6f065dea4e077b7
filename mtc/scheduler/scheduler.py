"""Events and the time go in; instructions come out."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable
from concurrent.futures import CancelledError

import numpy as np

from mtc.model.batch import Batch
from mtc.model.errors import DeviceFault, SiteError
from mtc.model.indexing import NO_IDS, Ints, distinct, ints, join, locate
from mtc.model.messages import DRIVER, JOURNAL, Crashed, Draining, Joined, Left, Reply, Unusable
from mtc.model.records import Backlog
from mtc.model.task import Task
from mtc.model.values import Failure
from mtc.scheduler import events
from mtc.scheduler.bundle import Bundle
from mtc.scheduler.costs import Costs
from mtc.scheduler.dispatch import Dispatcher
from mtc.scheduler.disputes import Disputes
from mtc.scheduler.events import Commit, Event, Instructions, Settings
from mtc.scheduler.fleet import Fleet
from mtc.scheduler.graph import Entry, Graph
from mtc.scheduler.health import Health
from mtc.scheduler.lanes import Lane
from mtc.scheduler.lineage import Lineage
from mtc.scheduler.outcomes import Outcomes
from mtc.scheduler.recovery import Recovery
from mtc.scheduler.store import Store
from mtc.scheduler.votes import judge


class Scheduler:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store()
        self.graph = Graph(self.store)
        self.fleet = Fleet()
        self.outcomes = Outcomes(self.graph)
        self._costs = Costs()
        health = Health()
        self._dispatcher = Dispatcher(settings, self.graph, self.fleet, self._costs, health)
        self._disputes = Disputes(self.graph, self.fleet, health, self.outcomes)
        self._recovery = Recovery(self.graph, self.outcomes)
        self._lineage = Lineage()
        self._aborted: BaseException | None = None
        self._dead: dict[str, Exception] = {}  # Why a kind of device can't be used.
        self._wants_gpus = False  # Whether any command has asked for several.
        self._lost_state: dict[str, Exception] = {}  # By the identity of a stateful kernel.
        if "gpu" not in settings.kinds:
            remedy = "Run `mtc doctor` to see why, or leave out on='gpu'."
            self._dead["gpu"] = SiteError(f"A task asks for a GPU, but there is none. {remedy}")

    def step(self, happened: Iterable[Event], now: float) -> Instructions:
        """Once its orders have gone, call `store.tidy`."""
        out = self.outcomes.out = Instructions()
        self.outcomes.now = now
        for event in happened:
            if self._aborted is None or isinstance(event, events.Submitted | events.Dropped):
                self._handle(event)
        if self._aborted is None:
            self._fail_hopeless_lanes()
            out.orders = self._dispatcher.dispatch(now)
        return out

    def _handle(self, event: Event) -> None:
        match event:
            case Reply():
                self._replied(event)
            case events.Submitted():
                self._submitted(event)
            case events.Dropped():
                unused = (name for name, ids in event.unread if not self.store.consumed[ids].any())
                self.outcomes.out.unused += unused
                self.store.drop(event.ids)
            case events.Evaluated():
                if event.commit and self.settings.journal:
                    self.outcomes.out.commits.append(event.commit)
                self.outcomes.commit(distinct(join([ids for ids, _ in event.values])), event.values)
                self.outcomes.raised(event.errors)
            case events.Continued():
                _, producers = self.graph.detach(event.batch.ids)
                self.graph.calls.edge_count[event.batch.ids] = 0
                self._add([event.batch], [False])
                self.store.release(producers)
            case events.LookedUp():
                self._looked_up(event)
            case events.Cancel():
                ids = distinct(event.ids)
                while len(ids):
                    ids = self._cancel(ids)
            case events.Abort() | Unusable(device=None):
                self._abort(event.error)
            case _:
                self._device_changed(event)

    def _submitted(self, event: events.Submitted) -> None:
        self.outcomes.out.records += self._lineage.submissions(event.batches, self.outcomes.now)
        self._add(event.batches, event.look_up or [False] * len(event.batches))
        if self._aborted is not None:
            self._abort(self._aborted)

    def _add(self, batches: list[Batch], look_up: list[bool]) -> None:
        settings, lanes = self.settings, self.graph.lanes
        entries, first_lanes = [], []
        for batch, stored in zip(batches, look_up, strict=True):
            lane = Lane.of(batch.task, settings.verify, "gpu" in settings.kinds, settings.inline)
            number, profile = lanes.number(lane), self._costs.profile(batch.task.identity)
            entries.append(Entry(batch, number, profile, len(batch), *batch.memory()))
            self._wants_gpus |= lane.gpu_share > 1
            first_lanes.append(lanes.number(Lane(JOURNAL)) if stored else number)
        failed, doomed = self.graph.add(entries, first_lanes)
        if len(doomed):
            self.outcomes.inherit(failed, doomed)

    def _cancel(self, ids: Ints) -> Ints:
        """Gives the calls whose values these would only have passed on, and nothing else needs."""
        graph = self.graph
        # A built-in step only finishes its producer's work, so that is the call to cancel.
        targets = [
            graph.producers(own)[0] if entry.batch.task.family == "builtin" else own
            for entry, own in graph.by_entry(ids[graph.calls.lane[ids] != 0])
        ]
        ids = distinct(join(targets))
        ids = ids[graph.calls.lane[ids] != 0]
        waiting = (own for entry, own in graph.by_entry(ids) if _only_waits(entry.batch.task))
        awaited = distinct(join([graph.producers(own)[0] for own in waiting]))
        self._disputes.forget(ids)
        self.outcomes.cancel(ids)
        return awaited[self.store.holds[awaited] < 0]

    def _abort(self, error: BaseException) -> None:
        self._aborted = error
        if isinstance(error, CancelledError):
            self.outcomes.cancel(self.outcomes.unsettled())
        else:
            self.outcomes.fail_all(self.outcomes.unsettled(), error)

    def _fail_hopeless_lanes(self) -> None:
        ready = self.graph.ready
        dead = len(self._dead) > 1 or not self._dead.keys().isdisjoint(ready.places())
        if not (dead or self._lost_state or self._wants_gpus):
            return
        for number, queue in list(ready.queues.items()):
            while queue.count and (error := self._why_hopeless(self.graph.lanes[number])):
                ids = queue.take(queue.count)
                self.outcomes.fail_all(ids[self.graph.calls.lane[ids] == number], error)

    def _why_hopeless(self, lane: Lane) -> Exception | None:
        if all(kind in self._dead for kind in lane.kinds):
            return self._dead[lane.kinds[0]]
        if lane.gpu_share > 1 and lane.gpu_share > (most := self.fleet.most_gpus()) > 0:
            return SiteError(f"A command asks for {lane.gpu_share} GPUs; a node has {most}.")
        return self._lost_state.get(lane.stateful)

    def _looked_up(self, event: events.LookedUp) -> None:
        bundle = self._dispatcher.lookups.pop(event.order.number)
        asked = bundle.ids
        restored = distinct(join([ids for ids, _ in event.restored]))
        answered = distinct(join([restored, event.missed]))
        lane = Lane(JOURNAL)
        self.graph.give_back(distinct(event.missed))
        self.graph.give_back(asked[locate(answered, asked) < 0], self.graph.lanes.number(lane))
        self.outcomes.commit(restored, event.restored, "restored")
        self._dispatcher.learn_reach(bundle, len(answered))

    def _device_changed(self, event: Joined | Draining | Left | Crashed | Unusable) -> None:
        if isinstance(event, Joined):
            self.fleet.join(event.device)
            self._dead.pop(event.device.kind, None)
            self.outcomes.out.records.append(event)
            return
        if (seat := self.fleet.seats.get(event.device or "")) is None:
            return
        name = seat.device.name
        self.outcomes.out.records.append(Left(name) if isinstance(event, Unusable) else event)
        self._lose_state(name, event.cause if isinstance(event, Crashed) else "has left")
        if not isinstance(event, Crashed):
            self.fleet.retire(name)
        if isinstance(event, Unusable) and not self.fleet.models(seat.device.kind):
            self._dead[seat.device.kind] = event.error
        for bundle in self._dispatcher.stranded():
            self._lose(bundle)
        if isinstance(event, Draining):
            return
        if isinstance(event, Crashed) and seat.orders and _died_reading(event, min(seat.orders)):
            event = dataclasses.replace(event, started=min(seat.orders))
        for number in list(seat.orders):
            bundle = self._dispatcher.land(number)
            if isinstance(event, Crashed) and _is_involved(event, number, bundle):
                bundle.crash = event
            self._lose(bundle)
        if not isinstance(event, Crashed):
            del self.fleet.seats[name]

    def _lose_state(self, device: str, cause: str) -> None:
        """Starting afresh, or running a call again, would give wrong results without a word."""
        for kernel, home in self._dispatcher.homes.items():
            if home == device:
                message = f"This kernel's __device__ variables were lost, as {device} {cause}"
                self._lost_state.setdefault(kernel, DeviceFault(message))

    def _lose(self, bundle: Bundle) -> None:
        bundle.lost = True
        bundle.unplaced.clear()
        if not bundle.out:
            self._conclude(bundle)

    def _replied(self, reply: Reply) -> None:
        flight = self._dispatcher.flights.get(reply.number)
        if flight is None:  # Its device was given up for lost.
            return
        self._costs.learn(flight.seat.device, reply.timing)
        bundle = flight.bundle
        bundle.replies.append(reply)
        bundle.replies.sort(key=lambda each: each.number)  # So the first replica names a fault.
        if reply.runs and reply.runs[0].errors and not reply.timing.tasks:
            for entry, ids in self.graph.by_entry(bundle.ids):
                self._costs.refused(flight.seat.device, entry.profile, len(ids))
        if reply.running is not None:
            # The slow call becomes a bundle of its own, so that the others need not wait for it.
            self._dispatcher.flights[reply.number] = flight._replace(bundle=_split(bundle, reply))
            self.fleet.stall(flight.seat)
            self._conclude(bundle, reply.running)
            return
        self._dispatcher.land(reply.number)
        if not reply.runs:
            bundle.unplaced.clear()
            self.fleet.stall(flight.seat)
        if not bundle.out and not bundle.unplaced:
            self._conclude(bundle)

    def _conclude(self, bundle: Bundle, running: int = -1) -> None:
        record = self._lineage.record(bundle, self.outcomes.now)
        self.outcomes.out.records.append(record)
        suspects = [reply.suspects for reply in bundle.replies if reply.suspects is not None]
        if bundle.crash is not None:
            self._recovery.crashed(bundle, bundle.crash)
        elif suspects:
            if bundle.lane.stateful:
                self._lose_state(bundle.devices[0].name, "had its memory damaged by a call")
            self._recovery.isolate(bundle, distinct(join(suspects)))
        elif any(reply.too_big for reply in bundle.replies):
            self._too_big(bundle)
        elif bundle.lost:
            self.graph.give_back(bundle.ids, self._lane_to_repeat(bundle))
        else:
            record.mismatches, record.reruns = self._count_votes(bundle, running)

    def _lane_to_repeat(self, bundle: Bundle) -> int | None:
        special = bundle.lane.disputed_on is not None or (bundle.lane.isolate and bundle.lost)
        return self.graph.lanes.number(bundle.lane) if special else None

    def _too_big(self, bundle: Bundle) -> None:
        device = bundle.devices[0]
        if len(bundle.ids) > 1:
            for entry, _ in self.graph.by_entry(bundle.ids):
                self._costs.shrink(device, entry.profile, len(bundle.ids))
            self.graph.give_back(bundle.ids, self._lane_to_repeat(bundle))
        elif bundle.brief:  # Another order may have had the memory.
            self._recovery.isolate(bundle, bundle.ids)
        else:
            call = bundle.ids.item()
            message = f"{bundle.batches[0].describe(call)} needs more memory than {device.name} has"
            self.outcomes.fail({call: Failure(DeviceFault(message + " free"))})

    def _count_votes(self, bundle: Bundle, running: int) -> tuple[int, int]:
        verdict = judge(bundle)
        committed, values = verdict.committed, verdict.values
        if len(verdict.returned):
            unrun = (locate(verdict.wasted, verdict.returned) < 0) & (verdict.returned != running)
            self.graph.give_back(verdict.returned[unrun], self._lane_to_repeat(bundle))
            self.outcomes.rerun(verdict.wasted, self._lane_to_repeat(bundle))
        if bundle.checked and (elected := self._disputes.hear(bundle, verdict)):
            values = values + elected
            committed = distinct(join([committed, *(ids for ids, _ in elected)]))
        self._dispatcher.learn_reach(bundle, len(committed))
        if self.settings.journal and values:
            self.outcomes.out.commits.append(Commit(bundle.batches, bundle.imports, values))
        self._recovery.succeeded(committed)
        self.outcomes.commit(committed, values)
        self.outcomes.raised(verdict.errors)
        return len(verdict.disputed), verdict.reruns

    @property
    def orders_out(self) -> int:
        return len(self._dispatcher.flights)

    def backlog(self) -> Backlog:
        ready: collections.Counter[str] = collections.Counter()
        seconds: dict[str, float] = collections.defaultdict(float)
        for number, queue in self.graph.ready.queues.items():
            lane = self.graph.lanes[number]
            if queue.count and lane.where not in (DRIVER, JOURNAL):
                models = self.fleet.models(*lane.kinds)
                ready[_awaited(lane, bool(models))] += queue.count
                profile = self.graph.calls.profile.item(queue.first)
                seconds[lane.kinds[0]] += self._costs.seconds(models, profile, queue.count)
        bundles = {flight.bundle for flight in self._dispatcher.flights.values()}
        return Backlog(
            unsettled=self.graph.unsettled,
            running=sum(len(bundle.ids) for bundle in bundles),
            ready=dict(ready),
            ready_seconds=dict(seconds),
            kinds=frozenset(seconds),
            orders={name: len(seat.orders) for name, seat in self.fleet.seats.items()},
        )


def _died_reading(crash: Crashed, first_order: int) -> bool:
    """An order that no worker can read must be blamed, or it would be sent for ever."""
    return 0 <= crash.started < first_order and not crash.killed


def _is_involved(crash: Crashed, order: int, bundle: Bundle) -> bool:
    return order <= crash.started and (crash.call is None or crash.call in bundle.ids)


def _split(bundle: Bundle, reply: Reply) -> Bundle:
    """The bundle that remains when only the running call is still out."""
    ids = ints([reply.running])
    (batch,) = (batch.only(ids) for batch in bundle.batches if locate(batch.ids, ids)[0] >= 0)
    return dataclasses.replace(
        bundle,
        ids=ids,
        batches=[batch],
        imports=bundle.imports + reply.runs[0].values,
        sources=NO_IDS,
        targets=NO_IDS,
        tries=None if bundle.tries is None else bundle.tries[np.searchsorted(bundle.ids, ids)],
        replies=[],
    )


def _awaited(lane: Lane, has_devices: bool) -> str:
    device = {"gpu": "GPU", "cpu": "CPU core"}.get(lane.where, "device")
    if not has_devices:
        return f"a {device} to join"
    if lane.disputed_on is not None:
        return f"a {device} to break a tie"
    return f"a {device} to itself, after a crash" if lane.isolate else f"a free {device}"


def _only_waits(task: Task) -> bool:
    """A flow that has returned futures, or a step that gathers or picks from values."""
    return task.family in ("collect", "item") or (task.family == "flow" and task.code is None)
