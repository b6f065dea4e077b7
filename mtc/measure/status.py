"""How far a running engine has come: what the progress display and `mtc top` show."""

from __future__ import annotations

from collections import Counter, deque
from typing import NamedTuple, TypedDict

from mtc.measure.ledger import Ledger
from mtc.measure.units import duration, rate
from mtc.model.records import Backlog

_WINDOW = 10.0  # Seconds over which rates are taken, if calls finish that often.


class TaskStatus(TypedDict):
    name: str
    calls: int
    done: int
    failed: int
    cancelled: int
    rate: float
    seconds_left: float | None


class DeviceStatus(TypedDict):
    name: str
    model: str
    state: str
    orders: int
    utilisation: float
    executions: int
    outvoted: int


class Status(TypedDict):
    seconds: float
    calls: int
    done: int
    failed: int
    running: int
    mismatches: int
    waiting: dict[str, int]  # Calls, by what they wait for.
    tasks: list[TaskStatus]
    devices: list[DeviceStatus]


class _Reading(NamedTuple):
    time: float
    run: dict[str, int]  # Calls that ran and succeeded, by task.
    busy: dict[str, float]  # By device.


class Gauge:
    """Takes a reading about once a second, so that rates are recent ones."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._readings: deque[_Reading] = deque()

    def read(self, now: float) -> None:
        readings = self._readings
        if self._ledger.began is None or (readings and now - readings[-1].time < 1):
            return
        if not readings:
            readings.append(_Reading(self._ledger.began, {}, {}))
        readings.append(self._reading(now))
        while len(readings) > 2 and now - readings[1].time > _WINDOW:
            readings.popleft()

    def tasks(self, now: float) -> list[TaskStatus]:
        calls: Counter[str] = Counter()
        done: Counter[str] = Counter()
        failed: Counter[str] = Counter()
        cancelled: Counter[str] = Counter()
        first: dict[str, float] = {}
        last: dict[str, float] = {}
        for (name, _), account in self._ledger.labels.items():
            calls[name] += int(account.calls)
            done[name] += int(account.settled)
            failed[name] += int(account.outcomes.get("failed", 0))
            cancelled[name] += int(account.outcomes.get("cancelled", 0))
            first[name] = min(first.get(name, now), account.first)
            last[name] = max(last.get(name, 0.0), account.last)
        latest = self._reading(now)
        statuses = []
        for name, total in calls.items():
            left = total - done[name]
            before, run = self._window_start(name, now), latest.run[name]
            recent = run - before.run.get(name, 0)
            # A few slow calls say little in a short window, so those go by the whole run.
            if left and recent >= 10:
                speed = recent / max(now - max(before.time, first[name]), 1e-6)
            else:
                speed = run / max(last[name] - first[name], 1e-6)
            statuses.append(
                TaskStatus(
                    name=name,
                    calls=total,
                    done=done[name],
                    failed=failed[name],
                    cancelled=cancelled[name],
                    rate=speed,
                    seconds_left=left / speed if speed else None,
                )
            )
        return statuses

    def status(self, now: float, backlog: Backlog) -> Status:
        tasks = self.tasks(now)
        waiting = {reason: int(count) for reason, count in backlog.ready.items() if count}
        blocked = int(backlog.unsettled - backlog.running - sum(waiting.values()))
        if blocked > 0:
            waiting["the results of other calls"] = blocked
        before = self._oldest(now)
        devices = [
            DeviceStatus(
                name=name,
                model=account.device.model,
                state=account.state,
                orders=backlog.orders.get(name, 0),
                utilisation=min(
                    (account.busy - before.busy.get(name, 0)) / max(now - before.time, 1e-6), 1.0
                ),
                executions=int(account.executions),
                outvoted=int(account.outvoted),
            )
            for name, account in self._ledger.devices.items()
            if account.state != "gone"
        ]
        return Status(
            seconds=now - (self._ledger.began or now),
            calls=sum(task["calls"] for task in tasks),
            done=sum(task["done"] for task in tasks),
            failed=sum(task["failed"] for task in tasks),
            running=int(backlog.running),
            mismatches=int(self._ledger.mismatches),
            waiting=waiting,
            tasks=tasks,
            devices=devices,
        )

    def _window_start(self, task: str, now: float) -> _Reading:
        """The time for which a task queued behind others doesn't count against its rate."""
        unstarted = [reading for reading in self._readings if not reading.run.get(task)]
        return unstarted[-1] if unstarted else self._oldest(now)

    def _oldest(self, now: float) -> _Reading:
        return self._readings[0] if self._readings else _Reading(self._ledger.began or now, {}, {})

    def _reading(self, now: float) -> _Reading:
        run: Counter[str] = Counter()
        for (name, _), account in self._ledger.labels.items():
            run[name] += int(account.outcomes.get("committed", 0))
        return _Reading(now, run, {name: one.busy for name, one in self._ledger.devices.items()})


def foremost(tasks: list[TaskStatus], limit: int) -> list[TaskStatus]:
    """The unfinished tasks first if not all fit, but always in the order of their first calls."""
    ranked = sorted(range(len(tasks)), key=lambda i: tasks[i]["done"] == tasks[i]["calls"])
    return [tasks[index] for index in sorted(ranked[:limit])]


def figures(task: TaskStatus) -> list[str]:
    """The count, the rate, the time left and the failures, each empty if it has nothing to say."""
    left = task["seconds_left"]
    lost = {"failed": task["failed"], "cancelled": task["cancelled"]}
    return [
        f"{task['done']:,}/{task['calls']:,}",
        rate(task["rate"]) if task["rate"] else "",
        f"{duration(max(round(left), 1))} left" if left else "",
        ", ".join(f"{count:,} {how}" for how, count in lost.items() if count),
    ]
