"""Runs a task on more and more processors."""

from __future__ import annotations

import dataclasses
import itertools
import math
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import psutil

from mtc.engine.engine import Engine
from mtc.language import functions
from mtc.language.base import TaskBase
from mtc.language.jit import JitTask
from mtc.language.kernels import KernelTask
from mtc.language.scope import stage
from mtc.model.errors import Error
from mtc.node.discovery import usable_cores
from mtc.node.local import MOST_WORKERS, check_count
from mtc.node.process import WorkerSpec
from mtc.studies.arguments import matched_rows
from mtc.studies.hardware import ENOUGH_IDLE, choose_workers, doublings, idle_cores, private_engine
from mtc.studies.scaling.curve import Scaling, Step
from mtc.studies.sweeps.matching import Matched

_GPU_COUNTS = (8, 16, 24, 32, 48, 64, 96, 128, 192)
_BUSY_SECONDS = {"gpu": 0.02, "cpu": 0.15}  # Of a run on all the processors.
_WAVES = 4  # So that the last calls of a run, which leave the device part empty, count for little.
_LONG_SECONDS = 0.5  # A run that takes this long is not repeated.
_MOST_CALLS = 1 << 22
_MOST_GROWTH = 8


def scaling(
    task: TaskBase,
    table: Any,
    *,
    counts: Iterable[int] | None = None,
    gpus: int | Sequence[int] | None = None,
    seed: int | None = None,
) -> Scaling:
    """Measure a task's throughput against the multiprocessors, or the cores, that it may use.

    The table's rows are sampled or repeated to fill the device, so each may run many times.
    `counts` are the numbers of processors to try. `gpus=[2]` picks a card, and `gpus=0` the cores.
    """
    matched = matched_rows(task, table, seed)
    _check_kind(task, gpus)
    if counts is not None:
        counts = list(counts)
        for count in counts or [0]:
            check_count("Each of counts", count, 1, MOST_WORKERS)
        counts = sorted(set(map(int, counts)))
    workers = choose_workers(None, 0 if isinstance(task, functions.FunctionTask) else gpus)
    load = _Load(task.options(verify=False, on=None), matched)
    if workers[0].device.kind == "gpu":
        return _on_multiprocessors(load, workers[0], counts)
    return _on_cores(load, workers, counts)


def _check_kind(task: TaskBase, gpus: int | Sequence[int] | None) -> None:
    if isinstance(task, KernelTask) and task.definition.program.grid_sync:
        raise TypeError(f"{task.name} synchronises its grid, so it needs the whole device")
    if isinstance(task, KernelTask | JitTask):
        return
    if not isinstance(task, functions.FunctionTask) or task._template.family != "function":
        raise TypeError(
            f"scaling measures kernels, jit functions and plain Python tasks, but not {task.name}"
        )
    if gpus:
        raise ValueError(f"{task.name} is a Python task and runs on cores: leave out gpus=")


class _Run(NamedTuple):
    wall: float
    busy: float  # Seconds in which the task ran, summed over the workers.
    latency: float  # Of one call.


class _Load:
    """The calls of one measurement."""

    def __init__(self, task: TaskBase, matched: Matched) -> None:
        self.task, self.rows, self.calls = task, len(matched), 1
        self._matched = matched
        self._serial = itertools.count()

    def run(self, engine: Engine, calls: int) -> _Run:
        rows = np.arange(calls)
        rows = rows % self.rows if calls > self.rows else rows * self.rows // calls
        name = f"run {next(self._serial)}"
        with stage(name):
            futures = self.task.map(**self._matched.arguments(rows))
        began = time.perf_counter()
        for error in futures.exceptions().values():
            raise error
        wall, report = time.perf_counter() - began, engine.report()
        if report.restarts:
            raise Error("A worker was lost in mid-measurement. Run the study again.")
        # The caller may be inside a stage of its own.
        [part] = (part for key, part in report.stages.items() if key.endswith(name))
        return _Run(wall, part["phases"]["kernel"]["work"] or 1e-9, part["mean"])

    def warm_up(self, engine: Engine) -> None:
        """Start every worker, and compile."""
        self.run(engine, len(engine.devices))

    def grow(self, engine: Engine) -> None:
        """Find a number of calls that keeps all the engine's processors busy for long enough."""
        workers, kind = len(engine.devices), engine.devices[0].kind
        self.calls = workers
        while self.calls < _MOST_CALLS:
            run = self.run(engine, self.calls)
            busy = run.busy / workers
            lack = max(_BUSY_SECONDS[kind], _WAVES * run.latency) / busy
            # Where copies take far longer than the task, more calls would only fill the memory.
            if lack <= 1 or run.wall - busy > _LONG_SECONDS:
                return
            growth = min(max(1.25 * lack, 2), _MOST_GROWTH)
            self.calls = min(math.ceil(self.calls * growth), _MOST_CALLS)

    def best(self, engine: Engine) -> _Run:
        runs = [self.run(engine, self.calls)]
        while len(runs) < 3 and sum(run.wall for run in runs) < _LONG_SECONDS:
            runs.append(self.run(engine, self.calls))
        return min(runs, key=lambda run: run.busy)


def _control(method: str, *arguments: Any) -> Any:
    from mtc.studies.scaling.confined import ConfinedGpu

    return getattr(ConfinedGpu.current, method)(*arguments)


def _on_multiprocessors(load: _Load, worker: WorkerSpec, counts: list[int] | None) -> Scaling:
    # Large bundles, so that a run is a few large launches.
    device = dataclasses.replace(worker.device, bundle_seconds=2.0, bundle_bytes=1 << 30)
    backend = f"{__package__}.confined:ConfinedGpu"
    control, rates = functions.task(_control, gpu=True), {}
    with private_engine([dataclasses.replace(worker, device=device, backend=backend)]) as engine:
        whole = control("confine", None).result()
        counts = counts or [*(count for count in _GPU_COUNTS if count < 0.9 * whole), whole]
        _check_most(counts, whole, "multiprocessors")
        load.warm_up(engine)
        load.grow(engine)
        for count in counts:
            control("take_waves").result()
            granted = control("confine", count).result()
            rates[granted] = load.calls / load.best(engine).busy
        filling = min(control("take_waves").result() * whole / granted, 1.0)
    steps = [Step(*pair) for pair in rates.items()]
    return Scaling(
        load.task.name, device.model, "multiprocessor", steps, load.rows, load.calls, filling
    )


def _on_cores(load: _Load, workers: list[WorkerSpec], counts: list[int] | None) -> Scaling:
    # Two threads of one core share its arithmetic, which would look like a limit of memory.
    counts = counts or doublings(min(usable_cores(), psutil.cpu_count(logical=False) or 1))
    _check_most(counts, len(workers), "cores")
    idle = idle_cores()
    runs: dict[int, _Run] = {}
    for count in reversed(counts):
        with private_engine(workers[:count]) as engine:
            load.warm_up(engine)
            if not runs:
                load.grow(engine)
            runs[count] = load.best(engine)
    steps = [Step(count, load.calls * count / runs[count].busy) for count in counts]
    last = runs[counts[-1]]
    filling = min(last.busy / counts[-1] / last.wall, 1.0)
    crowded = min(idle, idle_cores()) < ENOUGH_IDLE * counts[-1]
    model = workers[0].device.model
    return Scaling(load.task.name, model, "core", steps, load.rows, load.calls, filling, crowded)


def _check_most(counts: list[int], most: int, what: str) -> None:
    if counts[-1] > most:
        raise ValueError(f"counts asks for {counts[-1]} {what}, but there are {most}")
