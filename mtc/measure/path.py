"""The critical path: the chain of events that set the length of the run.

Every event points to the one that it last had to wait for: the script's previous step, a bundle
that made its inputs, or the order before it on its device. Going back from the last event visits
each moment of the run once, so the parts of the path add up to the wall time.
"""

from __future__ import annotations

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TypeAlias

from mtc.measure.phases import WORKER_PHASES
from mtc.model.records import BundleRecord

# Whom a step is charged to: a label's number, its share of the calls, and of the kernel time.
Charges: TypeAlias = Sequence[tuple[int, float, float]]
Totals: TypeAlias = dict[int, defaultdict[str, float]]  # By label and phase, in the path's order.
Work: TypeAlias = tuple[float, ...]  # Seconds of each of WORKER_PHASES.

NO_WORK: Work = (0.0,) * len(WORKER_PHASES)
_RECENT = 1024  # Events that are always remembered.
_CHECKPOINTS = 128  # Older ones, evenly spread, for bundles that were out for long.
_SAME_STEP = 0.005  # Events this close may have reached the scheduler together.
_end = attrgetter("end")
_submitted = attrgetter("submitted")


@dataclass(slots=True, eq=False)
class Step:
    """A wait from its parent's end to `start`, then a worker's `work` or the making of calls."""

    parent: Step | None
    wait: str  # The phase of the wait.
    start: float
    end: float
    charges: Charges
    work: Work = NO_WORK
    bundle: int = -1  # The bundle that came back, if one did.
    since: float = 0.0  # When that bundle was cut, or the batches' first call was made.
    absorbed: Totals | None = None  # Its own parts and its forgotten ancestors', summed.
    trips: int = 0  # Round trips to a device in those parts.

    def add_to(self, totals: Totals) -> None:
        if self.absorbed is not None:
            for label, phases in self.absorbed.items():
                for phase, seconds in phases.items():
                    totals[label][phase] += seconds
        waited = self.start - self.parent.end if self.parent else 0.0
        for label, of_calls, of_time in self.charges:
            entry = totals[label]
            entry[self.wait] += waited * of_calls
            if self.work is not NO_WORK:
                for phase, seconds in zip(WORKER_PHASES, self.work, strict=True):
                    entry[phase] += seconds * (of_time if phase == "kernel" else of_calls)
            elif self.absorbed is None:
                entry["submit"] += (self.end - self.start) * of_calls


class CriticalPath:
    def __init__(self) -> None:
        self.began: float | None = None
        self._events: list[Step] = []  # What the driver saw, by end.
        self._script: Step | None = None  # The last batch sealed.
        self._orders: dict[str, list[Step]] = defaultdict(list)  # Each device's last few, by end.
        self._returns: dict[str, Step] = {}  # The last return that each device held up.

    def submitted(self, charges: Charges, first_call: float, sealed: float, making: float) -> None:
        """Batches were sealed together, whose calls took `making` seconds to make."""
        parent, wait = self._script, "script"
        if parent is not None:
            latest = self._events[self._last_before(first_call)]
            if parent.end < latest.end <= first_call and _waited(parent, latest, first_call):
                parent = latest
            elif sealed - making - parent.end < parent.end - parent.start:
                wait = "queue"  # A script that fills batch after batch pauses for the scheduler.
        else:
            self.began = min(first_call, sealed - making)
            parent = Step(None, wait, self.began, self.began, ())
        start = max(sealed - making, parent.end)
        end = max(sealed, start)
        self._script = Step(parent, wait, start, end, charges, NO_WORK, -1, first_call)
        self._remember(self._script)

    def trigger(self, bundle: BundleRecord) -> Step | None:
        """The event that let this bundle be cut."""
        if not self._events:
            return None
        events, newest = self._events, max(map(_submitted, bundle.shares))
        last = self._last_before(bundle.cut)
        while events[last].end < newest and last + 1 < len(events):
            last += 1  # The scheduler read the clock before the script sealed the batch.
        latest = events[last]
        for place in range(last, max(last - 16, -1), -1):
            event = events[place]
            if latest.end - event.end > _SAME_STEP or bundle.reruns:
                break
            if event.bundle in bundle.needs or (event.bundle < 0 and event.since <= newest):
                return event
        return latest

    def ran(
        self,
        device: str,
        trigger: Step | None,
        begun: float,
        finished: float,
        work: Work,
        charges: Charges,
    ) -> Step:
        orders = self._orders[device]
        place = bisect_right(orders, finished, key=_end)
        previous = orders[place - 1] if place else None
        parent = trigger
        if previous is not None and (trigger is None or previous.end >= trigger.end):
            parent = previous
        start = parent.end if parent and parent.end > begun else begun
        end = finished if finished > start else start
        wait = "start" if previous is None else "queue"
        step = Step(parent, wait, start, end, charges, _fit(work, end - start))
        if end > finished:
            place = bisect_right(orders, end, key=_end)
        if place < len(orders):
            # Its other replica kept this order from being reported before the device's next.
            following = orders[place]
            if following.parent is not None and following.parent.end < end <= following.start:
                following.parent, following.wait = step, "queue"
        orders.insert(place, step)
        del orders[:-4]
        return step

    def returned(
        self, bundle: BundleRecord, device: str, last: Step | None, charges: Charges
    ) -> None:
        end = max(bundle.returned, last.end) if last else bundle.returned
        wait = "return" if bundle.timings else "lost"
        step = Step(last, wait, end, end, charges, NO_WORK, bundle.number, bundle.cut, trips=1)
        self._returns[device] = step
        self._remember(step)

    def restarted(self, device: str) -> None:
        self._orders.pop(device, None)

    @property
    def end(self) -> float:
        return self._events[-1].end if self._events else 0.0

    def totals(self) -> tuple[Totals, int]:
        """The parts of the path to the latest event, and the round trips on it."""
        return _sum_back(self._events[-1], {})[:2] if self._events else ({}, 0)

    def _last_before(self, time: float) -> int:
        if self._events[-1].end <= time:
            return len(self._events) - 1
        return max(bisect_right(self._events, time, key=_end) - 1, 0)

    def _remember(self, step: Step) -> None:
        if self._events and step.end < self._events[-1].end:
            insort(self._events, step, key=_end)
        else:
            self._events.append(step)
        if len(self._events) > 4 * _RECENT + len(self._returns):
            self._forget()

    def _forget(self) -> None:
        """Drop most old events, and sum each unbranched run of dropped steps into its child."""
        old = self._events[:-_RECENT]
        cell = max(old[-1].end - old[0].end, 1e-9) / _CHECKPOINTS
        checkpoints = {(step.end - old[0].end) // cell: step for step in reversed(old)}
        wanted = {*checkpoints.values(), *self._returns.values(), self._script}
        self._events[:-_RECENT] = [step for step in old if step in wanted]

        kept = dict.fromkeys(self._events)
        kept.update((step, None) for orders in self._orders.values() for step in orders)
        seen = set(kept)
        forks: dict[Step, None] = {}
        for step in kept:
            ancestor = step.parent
            while ancestor is not None and ancestor not in seen:
                seen.add(ancestor)
                ancestor = ancestor.parent
            if ancestor is not None:
                forks[ancestor] = None
        kept |= forks

        for step in kept:
            if step.parent is not None and step.parent not in kept:
                step.absorbed, step.trips, step.parent = _sum_back(step, kept)
                step.start = step.parent.end if step.parent else step.start
                step.work = NO_WORK


def _fit(work: Work, seconds: float) -> Work:
    """A worker's phases, made to fill the time for which the order had the device to itself."""
    compiling, transfer, launch, kernel, check = work
    others = compiling + transfer + launch + check
    if (spare := seconds - kernel - others) >= 0:
        return compiling, transfer, launch + spare, kernel, check
    # The order overlapped the one before. Copies and launches can hide there; kernels can't.
    kernel = min(kernel, seconds)
    scale = (seconds - kernel) / others if others > 0 else 0.0
    return compiling * scale, transfer * scale, launch * scale, kernel, check * scale


def _waited(batch: Step, event: Step, next_call: float) -> bool:
    """Whether the script waited for this event, as against pausing briefly between batches."""
    return event.since >= batch.end or next_call - batch.end > batch.end - batch.since


def _sum_back(last: Step, stops: dict[Step, None]) -> tuple[Totals, int, Step | None]:
    """The parts and trips of a step and its ancestors, up to the first stop; and that stop."""
    chain = [last]
    while (parent := chain[-1].parent) is not None and parent not in stops:
        chain.append(parent)
    totals: Totals = defaultdict(lambda: defaultdict(float))
    for step in reversed(chain):
        step.add_to(totals)
    return dict(totals), sum(step.trips for step in chain), parent
