"""A trace for Perfetto, in Chrome's trace event format."""

from __future__ import annotations

import heapq
import itertools
import json
import random
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mtc.measure.files import check_writable
from mtc.measure.timeline import Lane
from mtc.model.indexing import Array
from mtc.model.messages import DRIVER, Crashed, Draining, Joined, Left, TaskTiming, Timing
from mtc.model.records import BundleRecord, Quarantined, Record, Submission

EVENT_LIMIT = 100_000  # About 15 MB, written in a second.
_NEWS_LIMIT = 10_000
_ARROWS = 4  # To one bundle.

Event: TypeAlias = dict[str, Any]


class _Entry(NamedTuple):
    priority: float
    events: int
    record: Submission | BundleRecord
    shifts: list[float]


class Trace:
    """Keeps every batch and bundle up to a limit, and then a sample that favours long ones."""

    def __init__(self, path: Path) -> None:
        self._path = check_writable(path, "the trace")
        self._entries: list[_Entry] = []
        self._news: list[tuple[str, str, float]] = []
        self._events = 0
        self._offered = 0
        self._threshold = 0.0
        self._random = random.Random(0).random

    def add_submission(self, batch: Submission) -> None:
        self._offer(batch, [], batch.sealed - batch.submitted, 1)

    def add_bundle(self, bundle: BundleRecord, shifts: list[float]) -> None:
        events = 2 + 2 * min(len(bundle.needs), _ARROWS) + len(bundle.timings)
        events += sum(1 + len(task.ids) for _, timing in bundle.timings for task in timing.tasks)
        self._offer(bundle, shifts, bundle.returned - bundle.cut, events)

    def add_news(self, record: Record, now: float) -> None:
        if len(self._news) == _NEWS_LIMIT:
            return
        match record:
            case Joined(device) if device.node:
                self._news.append((device.name, "joined", now))
            case Draining(device) | Left(device):
                self._news.append((device, type(record).__name__.lower(), now))
            case Crashed(device, cause):
                self._news.append((device, f"worker {cause}", now))
            case Quarantined(device, reason):
                self._news.append((device, f"quarantined: {reason}", now))

    def write(self, origin: float) -> None:
        """Times in the file count from `origin`."""
        layout = _Layout(origin)
        for entry in self._entries:
            if isinstance(entry.record, Submission):
                layout.add_submission(entry.record)
            else:
                layout.add_bundle(entry.record, entry.shifts)
        for device, text, time in self._news:
            layout.add_instant(device, text, time)
        facts = {"origin": origin, "records": self._offered, "records_kept": len(self._entries)}
        document = {"traceEvents": list(layout.events()), "displayTimeUnit": "ns", "mtc": facts}
        self._path.write_text(json.dumps(document, separators=(",", ":"), default=int))

    def _offer(
        self, record: Submission | BundleRecord, shifts: list[float], seconds: float, events: int
    ) -> None:
        self._offered += 1
        priority = max(seconds, 1e-6) / (1 - self._random())
        if priority < self._threshold:
            return
        self._entries.append(_Entry(priority, events, record, shifts))
        self._events += events
        while self._events > EVENT_LIMIT and len(self._entries) > 1:
            priorities = sorted(entry.priority for entry in self._entries)
            self._threshold = priorities[(len(priorities) + 3) // 4]
            self._entries = [entry for entry in self._entries if entry.priority >= self._threshold]
            self._events = sum(entry.events for entry in self._entries)


class _Layout:
    """A process for each device. Slices on one thread must nest, so overlaps get further rows."""

    def __init__(self, origin: float) -> None:
        self._origin = origin
        self._tracks: dict[tuple[str, str], list[Event]] = defaultdict(list)
        self._bundles: dict[int, Event] = {}
        self._arrows: list[tuple[int, int]] = []

    def add_submission(self, batch: Submission) -> None:
        facts = {"stage": batch.label.stage, "calls": batch.count, "first call": batch.first_id}
        name = f"submit {batch.label.task}"
        self._slice(DRIVER, "script", "submit", name, batch.submitted, batch.sealed, facts)

    def add_bundle(self, bundle: BundleRecord, shifts: list[float]) -> None:
        name = ", ".join(list(dict.fromkeys(share.label.task for share in bundle.shares))[:4])
        facts = {
            "bundle": bundle.number,
            "calls": sum(share.count for share in bundle.shares),
            "places": ", ".join(bundle.places),
            "mismatches": bundle.mismatches,
            "reruns": bundle.reruns,
        }
        self._bundles[bundle.number] = self._slice(
            DRIVER, "bundles out", "bundle", f"bundle of {name}", bundle.cut, bundle.returned, facts
        )
        self._arrows += [(need, bundle.number) for need in sorted(bundle.needs)[-_ARROWS:]]
        if bundle.mismatches:
            self.add_instant(DRIVER, "mismatch", bundle.returned)
        for (device, timing), shift in zip(bundle.timings, shifts, strict=True):
            self._add_order(device, bundle.number, timing, shift)

    def add_instant(self, device: str, name: str, time: float) -> None:
        event = {"ph": "i", "s": "t", "cat": "event", "name": name, "ts": self._micros(time)}
        self._tracks[device, "events"].append(event)

    def events(self) -> Iterator[Event]:
        devices = dict.fromkeys([DRIVER, *(device for device, _ in self._tracks)])
        pids = {device: pid for pid, device in enumerate(devices, 1)}
        for device, pid in pids.items():
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": device}}
        tids = itertools.count(len(pids) + 1)
        for (device, title), events in self._tracks.items():
            for row in _rows(events):
                place = {"pid": pids[device], "tid": next(tids)}
                yield {"ph": "M", "name": "thread_name", **place, "args": {"name": title}}
                for event in row:
                    event.update(place)
                yield from row
        for number, (source, target) in enumerate(self._arrows):
            if source in self._bundles:
                yield _arrow_end("s", number, self._bundles[source])
                yield _arrow_end("f", number, self._bundles[target]) | {"bp": "e"}

    def _add_order(self, device: str, number: int, timing: Timing, shift: float) -> None:
        facts: Event = {
            "bundle": number,
            "bytes in": timing.bytes_in,
            "bytes out": timing.bytes_out,
        }
        facts |= {f"{name} (us)": round(spent * 1e6, 3) for name, spent in timing.phases.items()}
        start, end = timing.received + shift, timing.finished + shift
        self._slice(device, "worker", "order", "order", start, end, facts)
        for task in timing.tasks:
            if not len(task.ids):
                continue
            starts, ends = task.starts + shift, task.ends + shift
            facts = {"stage": task.stage, "replica": task.replica, "bundle": number}
            title = Lane(device, task.slot).title
            totals = facts | {"calls": task.calls, "launches": task.launches}
            name = f"{task.name} x{task.calls}"
            first, last = starts.min().item(), ends.max().item()
            self._slice(device, title, "launch", name, first, last, totals)
            self._add_calls(device, task, starts, ends, facts)

    def _add_calls(
        self, device: str, task: TaskTiming, starts: Array, ends: Array, facts: Event
    ) -> None:
        """Most events are calls, so their times are worked out together."""
        begun, ended = (np.maximum([starts, ends], self._origin) - self._origin) * 1e6
        begun = begun.round(3)
        lengths = np.maximum(ended.round(3) - begun, 0).round(3)
        kind = {"ph": "X", "cat": "call", "name": task.name}
        self._tracks[device, "calls"] += [
            {**kind, "ts": ts, "dur": length, "args": {**facts, "call": call}}
            for call, ts, length in zip(
                task.ids.tolist(), begun.tolist(), lengths.tolist(), strict=True
            )
        ]

    def _slice(
        self, device: str, track: str, kind: str, name: str, start: float, end: float, facts: Event
    ) -> Event:
        ts = self._micros(start)
        length = round(max(self._micros(end) - ts, 0), 3)
        event = {"ph": "X", "cat": kind, "name": name, "ts": ts, "dur": length, "args": facts}
        self._tracks[device, track].append(event)
        return event

    def _micros(self, time: float) -> float:
        return round(max(time - self._origin, 0) * 1e6, 3)


def _rows(events: list[Event]) -> list[list[Event]]:
    """The fewest rows in which no two events overlap."""
    rows: list[list[Event]] = []
    taken: list[tuple[float, int]] = []  # Until when, and which row.
    free: list[int] = []
    for event in sorted(events, key=itemgetter("ts")):
        while taken and taken[0][0] <= event["ts"]:
            heapq.heappush(free, heapq.heappop(taken)[1])
        row = heapq.heappop(free) if free else len(rows)
        if row == len(rows):
            rows.append([])
        rows[row].append(event)
        heapq.heappush(taken, (round(event["ts"] + event.get("dur", 0), 3), row))
    return rows


def _arrow_end(kind: str, number: int, bundle: Event) -> Event:
    place = {"pid": bundle["pid"], "tid": bundle["tid"], "ts": bundle["ts"] + bundle["dur"] / 2}
    return {"ph": kind, "cat": "needs", "name": "needs", "id": number, **place}
