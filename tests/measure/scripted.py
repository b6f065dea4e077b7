"""Runs written out by hand, so that the right figures are known exactly."""

import itertools

import numpy as np

from mtc.measure.recorder import Recorder
from mtc.model.messages import Device, Joined, TaskTiming, Timing
from mtc.model.records import Backlog, BundleRecord, Label, Settlement, Share, Submission

EPOCH = 1_800_000_000.0
CPUS = [Device(f"cpu:{number}", "cpu", "a core") for number in range(4)]
GPU = Device("cuda:0", "gpu", "a card")


class Script:
    """Times are seconds from the start of the run."""

    def __init__(self, devices=CPUS[:2], trace=None, progress=False):
        self.now = 0.0
        self.recorder = Recorder(trace, progress, clock=lambda: EPOCH + self.now)
        self.report = self.recorder.report
        self._numbers = itertools.count()
        self._next_id = 0
        self.record(*map(Joined, devices))

    def record(self, *records):
        self.recorder.record(list(records))

    def tick(self, now, backlog=None):
        self.now = now
        self.recorder.tick(EPOCH + now, lambda: backlog or Backlog())

    def submit(self, task, count, at, sealed=None, stage="", piece=None, **facts):
        """Returns the share that each of its bundles will hold: `piece` calls, or all."""
        sealed = at if sealed is None else sealed
        label, first = Label(task, stage), self._next_id
        self._next_id += count
        self.record(Submission(label, "kernel", count, first, EPOCH + at, EPOCH + sealed, **facts))
        return Share(label, piece or count, EPOCH + at, first)

    def bundle(self, shares, cut, returned, timings, settle=True, **facts):
        """`timings` maps each device to what `order` made."""
        number = next(self._numbers)
        facts.setdefault("places", tuple(timings))
        times = EPOCH + cut, EPOCH + returned
        records = [BundleRecord(number, *times, shares, list(timings.items()), **facts)]
        if settle:
            records += [Settlement(s.label, "committed", s.count, times[1]) for s in shares]
        self.record(*records)
        return number

    def round_trip(self, task, at, kernel=0.001, stage="", device="cpu:0", count=1, **facts):
        """Calls that are waited for: 1 ms there, their own time, and 1 ms back."""
        share = self.submit(task, count, at, stage=stage)
        timings = {device: order([share], at + 0.001, kernel=kernel)}
        return self.bundle([share], at, at + kernel + 0.002, timings, **facts)


def order(shares, received, replica=0, slot=0, fill=1.0, weights=None, injected=0, **phases):
    """The phases follow each other, and so do the calls within the kernel phase."""
    weights = weights or [share.count for share in shares]
    tasks, start = [], EPOCH + received
    for share, weight in zip(shares, weights, strict=True):
        seconds = phases["kernel"] * weight / sum(weights)
        rows = np.arange(0, share.count, share.count // 64 + 1)
        starts = start + rows * seconds / share.count
        sample = share.first_id + rows, starts, starts + seconds / share.count
        totals = share.count, seconds, seconds * fill, 0
        tasks.append(TaskTiming(*share.label, "", *totals, *sample, slot, replica, 1))
        start += seconds
    finished = EPOCH + received + sum(phases.values())
    return Timing(EPOCH + received, finished, phases, tasks, injected)


def walls(phases):
    """The phases that took any of the wall time, to 0.1 ms."""
    rounded = {name: round(phase["wall"], 4) for name, phase in phases.items()}
    return {name: wall for name, wall in rounded.items() if wall}


def topics(report):
    return {item["topic"]: item["text"] for item in report.advice}
