"""Carries out one order, leg by leg."""

from __future__ import annotations

import functools
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mtc.devices.backend import Backend, Event
from mtc.model.generators import Reseeder
from mtc.model.indexing import distinct, join, locate, nonzero
from mtc.model.messages import Reply
from mtc.model.results import Results, keep_rows
from mtc.model.task import Task
from mtc.node.code import Codes
from mtc.node.functions import FunctionRun
from mtc.node.job import Job, Spoiled
from mtc.node.legs import Leg

if TYPE_CHECKING:
    from mtc.node.gpu_functions import GpuFunctions
    from mtc.node.kernels.runner import KernelRunner


class Executor:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._codes = Codes()
        self._reseeder = Reseeder()

    @functools.cached_property
    def _kernels(self) -> KernelRunner:
        from mtc.node.kernels.runner import KernelRunner

        return KernelRunner(self._backend, self._make_room)

    @functools.cached_property
    def _gpu_functions(self) -> GpuFunctions:
        from mtc.node.gpu_functions import GpuFunctions

        return GpuFunctions(self._backend, self._reseeder, self._make_room)

    def _make_room(self) -> None:
        """Memory has run out, so whatever was kept for later calls goes."""
        for runner in vars(self).keys() & {"_kernels", "_gpu_functions"}:
            getattr(self, runner).let_go()

    def rest(self) -> None:
        """No order has come for a while."""
        if "_kernels" in vars(self):
            self._kernels.rest()

    def execute(self, job: Job) -> Generator[Event, None, Reply]:
        """Yields each event that it needs done before it can go on."""
        order = job.order

        def open_task(task: Task) -> tuple[Any, bool]:
            with job.phase("compile"):
                code = self._codes.get(task)
            return code, order.checked and bool(task.verify(order.default_verify))

        if order.upcoming:
            with job.phase("compile"):
                self._kernels.loader.compile([self._codes.get(t).program for t in order.upcoming])
        whole = Leg(order.batches, open_task, job.wanted)
        on_gpu = self._backend.kind == "gpu"
        job.stays_on_device = on_gpu and any(p.task.family != "kernel" for p in whole.parts)
        try:
            if (legs := whole.split()) is None:
                yield from self._run(job, whole)
            else:
                yield from self._run_in_turn(job, legs)
                self._trim(job, whole)
            if job.stays_on_device:
                self._gpu_functions.bring_home(job)
        except Spoiled as spoiled:
            job.runs = []
            return job.take_reply(suspects=spoiled.suspects)
        except MemoryError:
            job.runs = []
            return job.take_reply(too_big=True)
        return job.take_reply()

    def _run(self, job: Job, leg: Leg) -> Generator[Event, None, None]:
        end_range = self._backend.annotate(f"mtc: {leg.parts[0].name}, {leg.count} calls")
        try:
            if leg.is_kernels:
                yield from self._kernels.run(job, leg)
            else:
                self._run_functions(job, leg)
        finally:
            end_range()

    def _run_functions(self, job: Job, leg: Leg) -> None:
        replicas = job.order.replicas if leg.verified else job.order.replicas[:1]
        for run, replica in zip(job.runs, replicas, strict=False):
            if self._backend.kind == "gpu":
                self._gpu_functions.run(job, leg, replica, run)
            else:
                FunctionRun(job, leg, replica, self._reseeder).run(run)

    def _run_in_turn(self, job: Job, legs: Iterator[Leg]) -> Generator[Event, None, None]:
        job.several_legs = True
        try:
            for leg in legs:
                yield from self._run_and_keep(job, leg)
        except MemoryError:
            # Calls that have changed their kernel's state must count, or they would run again.
            if not (job.order.batches[0].task.stateful and job.runs[0].ids):
                raise

    def _run_and_keep(self, job: Job, leg: Leg) -> Generator[Event, None, None]:
        """Run the calls whose inputs exist, and offer their values to later legs."""
        missing = leg.importers[~job.known.has(leg.imported)]
        if (runnable := leg.without(missing) if len(missing) else leg) is None:
            return
        first, last = job.runs[0], job.runs[-1]
        pieces, values = len(first.ids), len(first.values)
        yield from self._run(job, runnable)
        made = first.values[values:]
        if len(first.ids) > pieces and first is not last:
            if not leg.verified:  # It ran once, for both.
                last.ids.append(first.ids[-1])
                last.checksums.append(first.checksums[-1])
            made = _agreed(job, runnable, made)
        job.known.add(made)

    @staticmethod
    def _trim(job: Job, whole: Leg) -> None:
        """Values that only later legs needed stay here, unless those legs didn't all run."""
        ran = np.zeros(whole.count, bool)
        ran[whole.row_of(join(job.runs[0].ids))] = True
        keep = whole.keep.copy()
        keep[whole.sources[~ran[whole.targets]]] = True
        kept = distinct(whole.ids[keep])
        for run, replica in zip(job.runs, job.order.replicas, strict=True):
            run.values = keep_rows(run.values, kept) if replica.returns_values else []


def _agreed(job: Job, leg: Leg, made: Results) -> Results:
    """With both replicas here, later legs read only what will commit."""
    one, other = job.runs
    rows = leg.row_of(one.ids[-1]), leg.row_of(other.ids[-1])
    sums = np.zeros((2, leg.count), np.uint64)
    both = locate(distinct(rows[1]), rows[0]) >= 0
    sums[1, rows[1]] = other.checksums[-1]
    sums[0] = ~sums[1]  # A call that did not run twice does not agree.
    sums[0, rows[0][both]] = one.checksums[-1][both]
    if not len(bad := nonzero(sums[0] != sums[1])):
        return made
    good = leg.without(bad)
    return keep_rows(made, distinct(good.ids)) if good else []
