"""Takes the benchmark's measurements: first without mtc, then with it."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from mtc.language.functions import task
from mtc.model.indexing import Array
from mtc.node.local import MOST_SLOTS
from mtc.node.process import WorkerSpec
from mtc.studies.bench import graphs, raw, workflows
from mtc.studies.bench.figures import PARTS, BenchResult, Point
from mtc.studies.hardware import choose_workers, doublings, idle_cores, private_engine

LENGTHS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
METG_LENGTHS = tuple(1e-6 * 4**power for power in range(9))
SLOTS_LENGTH = 1e-4
GPU_SLOTS = (1, 8, 32, MOST_SLOTS)
POINT_SECONDS = 0.05
_CALIBRATION_SECONDS = 0.01
_LONG_CALL_SECONDS = 0.01
_MOST_CALLS = 1 << 21
_MOST_GROWTH = 32

Runner = Callable[[graphs.Graph, int], tuple[float, Array]]


def bench(
    parts: Collection[str] = PARTS,
    *,
    cpus: int | None = None,
    gpus: int | Sequence[int] | None = None,
    seconds: float = POINT_SECONDS,
    tell: Callable[[str], object] = lambda step: None,
) -> BenchResult:
    """`seconds` is the least length of a timed run. `tell` hears of each step as it begins."""
    study = _Study(choose_workers(cpus, gpus), parts, seconds, tell)
    # One after the other, since a GPU may admit only one process.
    study.without_mtc()
    study.with_mtc()
    return study.result


class _Study:
    def __init__(
        self,
        workers: list[WorkerSpec],
        parts: Collection[str],
        seconds: float,
        tell: Callable[[str], object],
    ) -> None:
        device = workers[0].device
        self.result = BenchResult(device.kind, device.model, len(workers), idle_cores())
        self._workers, self._parts, self._seconds, self._tell = workers, parts, seconds, tell
        self._on_gpu = device.kind == "gpu"
        self._threads = graphs.THREADS[device.kind]
        self._round_seconds = 0.0
        self._slot_counts = GPU_SLOTS if self._on_gpu else doublings(len(workers))
        self._ask = task(raw.ask)

    def _raw(self, question: str, *arguments: Any) -> Any:
        return self._ask(self.result.kind, question, *arguments).result()

    def without_mtc(self) -> None:
        result, [host] = self.result, choose_workers(cpus=1, gpus=0)
        self._tell("Starting")
        with private_engine([dataclasses.replace(host, environment=self._workers[0].environment)]):
            if self._on_gpu:
                result.processors = self._raw("multiprocessors")
            # As wide as a GPU, and several calls for each core.
            spread = result.processors if self._on_gpu else 4 * result.processors
            result.width = max(2, 1 << spread.bit_length() - 1)
            self._calibrate()
            if "costs" in self._parts:
                self._tell("Single costs")
                result.costs = self._raw("costs")
                result.copies = {size: self._raw("copies", size) for size in raw.COPY_BYTES}
            for method in self._raw("methods"):
                runner = functools.partial(self._raw, "run", method)
                self._curves(method, functools.partial(runner, self._slot_counts[-1]))
                for slots in self._slot_counts if "slots" in self._parts else ():
                    self._slots_point(method, slots, functools.partial(runner, slots))

    def with_mtc(self) -> None:
        runners = {
            method: functools.partial(workflows.run, method, self._threads)
            for method in workflows.METHODS
        }
        with private_engine(self._workers):
            if "costs" in self._parts:
                alone = workflows.task_for("alone", self._threads)
                self.result.costs["round trip, mtc"] = raw.seconds_each(
                    lambda: alone(0, 0).result()
                )
            for method, runner in runners.items():
                self._curves(method, runner)
        for slots in self._slot_counts if "slots" in self._parts else ():
            card = [dataclasses.replace(self._workers[0], slots=slots)]
            with private_engine(card if self._on_gpu else self._workers[:slots]):
                for method in (workflows.CALLS, workflows.MAP):
                    self._slots_point(method, slots, runners[method])

    def _calibrate(self) -> None:
        """Time a round of the kernel, in one call that has the device to itself."""
        lone, rounds = graphs.independent(1, 1), 1 << 16

        def best() -> float:
            return min(self._raw("run", raw.LAUNCHES, 1, lone, rounds)[0] for _ in range(8))

        while (seconds := best()) < _CALIBRATION_SECONDS:
            rounds *= 4
        self._round_seconds = seconds / rounds

    def _curves(self, method: str, runner: Runner) -> None:
        if "lengths" in self._parts:
            self._tell(f"Task lengths: {method}")
            points = [self._point(method, runner, graphs.independent, each) for each in LENGTHS]
            self.result.lengths[method] = points
        if "graphs" in self._parts and method in (raw.LAUNCHES, raw.GRAPH, workflows.CALLS):
            for pattern in graphs.PATTERNS:
                name = pattern(self.result.width, 1).name
                self._tell(f"The {name} graph: {method}")
                measure = functools.partial(self._point, method, runner, pattern)
                self.result.graphs.setdefault(name, {})[method] = climb(measure)
        if "lengths" in self._parts or "graphs" in self._parts:
            self.result.idle_cores = min(self.result.idle_cores, idle_cores())

    def _slots_point(self, method: str, slots: int, runner: Runner) -> None:
        self._tell(f"{slots} slots: {method}")
        point = self._point(method, runner, graphs.independent, SLOTS_LENGTH)
        self.result.slots.setdefault(method, {})[slots] = point

    def _point(self, method: str, runner: Runner, pattern: graphs.Pattern, length: float) -> Point:
        """Grow the graph until the better of two runs is long enough."""
        rounds, size = max(round(length / self._round_seconds), 1), 1
        while True:
            graph = pattern(self.result.width, size)
            ideal = graph.shortest_run(self.result.processors) * rounds * self._round_seconds
            seconds, whole = self._checked_run(method, runner, graph, rounds)
            # A slow run may have started a worker, or compiled.
            if whole >= self._seconds and seconds > ideal * 1.1:
                again = self._checked_run(method, runner, graph, rounds)
                seconds, whole = min(seconds, again[0]), min(whole, again[1])
            if whole >= self._seconds or graph.calls >= _MOST_CALLS:
                return Point(length, graph.calls, graph.calls / seconds, ideal / seconds)
            size = math.ceil(size * min(1.5 * self._seconds / whole, _MOST_GROWTH))

    def _checked_run(
        self, method: str, runner: Runner, graph: graphs.Graph, rounds: int
    ) -> tuple[float, float]:
        """The seconds that count, and those with the preparing and checking too."""
        began = time.perf_counter()
        seconds, outputs = runner(graph, rounds)
        graphs.check(graph, rounds, self._threads, outputs, method)
        return seconds, time.perf_counter() - began


def climb(measure: Callable[[float], Point]) -> list[Point]:
    """Measure longer and longer calls, until efficiency reaches a half."""
    curve = [measure(METG_LENGTHS[0])]
    for length, following in itertools.pairwise([*METG_LENGTHS[1:], math.inf]):
        last = curve[-1]
        if last.efficiency >= 0.5 or _has_levelled_off(curve):
            break
        # Efficiency grows no faster than length, so lengths far below the crossing can be skipped.
        if last.efficiency * following / last.length >= 0.5:
            curve.append(measure(length))
    return curve


def _has_levelled_off(curve: Sequence[Point]) -> bool:
    """Whether something other than overhead holds it down, such as another program."""
    long_calls = curve[-1].length > _LONG_CALL_SECONDS
    return long_calls and curve[-1].efficiency < 1.25 * curve[-2].efficiency
