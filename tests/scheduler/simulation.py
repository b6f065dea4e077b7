"""Drives the real scheduler with make-believe workers, on a virtual clock."""

import collections
import random

import numpy as np

from mtc.model.batch import Batch, Column, Constant, edges_of
from mtc.model.indexing import ints
from mtc.model.messages import Crashed, Device, Joined, Left, Reply, Run, TaskTiming, Timing
from mtc.model.task import Options, Task
from mtc.model.values import OUTPUT_BITS, Failure, Objects
from mtc.scheduler.events import Dropped, Settings, Submitted
from mtc.scheduler.scheduler import Scheduler

RAISES, CRASHES = 13, 17  # Calls with these salts misbehave.
Call = collections.namedtuple("Call", "task salt left right")  # Producers' ids, or -1.


def task(name, **options):
    return Task(name, "function", name, name, None, Options(**options))


def compute(salt, left, right):
    return hash((salt, left, right)) % 2**40


def serial(calls):
    """Each call's value, or None if it or an ancestor misbehaves."""
    values = []
    for _, salt, *producers in calls:
        inputs = [values[producer] if producer >= 0 else 0 for producer in producers]
        values.append(
            None if salt in (RAISES, CRASHES) or None in inputs else compute(salt, *inputs)
        )
    return values


def batches(calls, first):
    by_task = collections.defaultdict(list)
    for number, call in enumerate(calls, first):
        by_task[call.task].append((number, *call[1:]))
    for each, rows in by_task.items():
        ids, salts, *producers = ints(rows).T.copy()
        links = (Column(Constant(0), np.where(p < 0, -1, p << OUTPUT_BITS)) for p in producers)
        yield Batch(each, ids, (Column(salts.tolist()), *links))


class Simulation:
    def __init__(self, devices, seed=0, flips=0.0, losses=0.0, seconds=None, stuck=None):
        """`devices` are model names. `seconds(model, task)` is how long one call takes."""
        self.scheduler = Scheduler(Settings(frozenset({"cpu"})))
        self.random = random.Random(seed)
        self.flips, self.losses, self.stuck = flips, losses, stuck
        self.seconds = seconds or (lambda model, name: 1e-5)
        self.devices = {f"d{n}": Device(f"d{n}", "cpu", model) for n, model in enumerate(devices)}
        self.queues = {name: collections.deque() for name in self.devices}
        self.free_at = dict.fromkeys(self.devices, 0.0)
        self.executions = collections.Counter()
        self.orders, self.records = [], []
        self.now, self.count = 0.0, 0
        self.step(*map(Joined, self.devices.values()))

    def step(self, *events):
        out = self.scheduler.step(events, self.now)
        self.scheduler.store.tidy()
        self.records += out.records
        for order in out.orders:
            self.queues[order.device].append((self.now, order))
            self.orders.append(order)
            assert len(self.queues[order.device]) <= 2

    def submit(self, calls, dropped=()):
        self.step(Submitted(list(batches(calls, self.count))), Dropped(ints(sorted(dropped))))
        self.count += len(calls)

    def answer_any(self):
        busy = [name for name, queue in self.queues.items() if queue]
        if busy:
            self.answer(self.random.choice(busy))
        return bool(busy)

    def finish_in_any_order(self):
        while self.answer_any():
            pass

    def finish_in_time_order(self):
        def end(name):
            sent, order = self.queues[name][0]
            model = self.devices[name].model
            work = sum(len(b) * self.seconds(model, b.task.name) for b in order.batches)
            return max(sent, self.free_at[name]) + work

        while busy := [name for name, queue in self.queues.items() if queue]:
            name = min(busy, key=end)
            self.now = self.free_at[name] = end(name)
            self.answer(name)

    def answer(self, name):
        _, order = self.queues[name].popleft()
        if self.random.random() < self.losses:
            self.queues[name].clear()
            self.step(Left(name), Joined(self.devices[name]))
            return
        rows = sorted(
            (call, row, batch)
            for batch in order.batches
            for row, call in enumerate(batch.ids.tolist())
        )
        if order.patience and self.losses:
            rows = rows[: self.random.randint(1, len(rows))]
        runs = [self.run(order, rows, replica) for replica in order.replicas]
        if crash := next((run for run in runs if isinstance(run, Crashed)), None):
            self.queues[name].clear()
            self.step(crash)
            return
        timing, model = Timing(), self.devices[name].model
        for batch in order.batches:
            seconds = len(batch) * self.seconds(model, batch.task.name)
            timing.tasks.append(
                TaskTiming(
                    "", "", batch.task.identity, len(batch), seconds, seconds, 0, *[None] * 3
                )
            )
        self.step(Reply(order.number, name, runs, timing))

    def run(self, order, rows, replica):
        known = {
            call: x
            for ids, values in order.imports
            for call, x in zip(ids.tolist(), values.items, strict=True)
        }
        inside = {call for batch in order.batches for call in batch.ids.tolist()}
        run, made = Run(order.device), {}
        for call, row, batch in rows:
            salt, *links = batch.columns
            producers = [link.refs[row] >> OUTPUT_BITS for link in links]
            assert all(p < 0 or p in known or p in inside for p in producers)
            if any(p >= 0 and p not in known for p in producers):
                continue
            self.executions[order.device] += 1
            if salt.values[row] == CRASHES:
                culprit = self.random.choice([call, None])
                return Crashed(order.device, "crashed", order.number, culprit)
            if salt.values[row] == RAISES:
                run.errors[call] = Failure(ValueError(call))
                continue
            value = compute(salt.values[row], *(known.get(p, 0) for p in producers))
            if order.checked and self.random.random() < self.flips:
                value ^= self.random.getrandbits(40) | 1
            known[call] = made[call] = value ^ (order.checked and order.device == self.stuck)
        run.ids.append(ints(list(made)))
        if order.checked:
            run.checksums.append(np.array(list(made.values()), np.uint64))
        needed = {
            producer
            for batch in order.batches
            for producer, consumer in zip(*edges_of([batch]), strict=True)
            if consumer not in made
        }
        kept = [call for call in made if call in needed or call not in order.unwanted]
        if kept and replica.returns_values:
            run.values.append((ints(kept), Objects([made[call] for call in kept])))
        return run

    def outcome(self, call):
        values, row = self.scheduler.store.find(call)
        return values.peek() if isinstance(values, Failure) else values.value(row)


def stored_rows(store):
    return sum(chunk.count for chunk in list(store._chunks.values()))
