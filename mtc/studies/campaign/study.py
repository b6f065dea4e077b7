"""Runs each variant clean, and then once for every fault."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import dataclasses
import numbers
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mtc.engine.engine import Engine
from mtc.language.base import TaskBase, with_options
from mtc.language.kernels import KernelTask
from mtc.language.scope import stage
from mtc.model.errors import DeviceFault, Disagreement, Error, SiteError, TaskTimeout
from mtc.model.task import Options
from mtc.node.discovery import usable_cores
from mtc.node.local import check_count
from mtc.node.process import WorkerSpec
from mtc.studies.arguments import as_kernel, bound_values, described, matched_rows, row_of
from mtc.studies.campaign import registers
from mtc.studies.campaign.findings import Campaign, Outcome, Trial, Variant
from mtc.studies.campaign.memory import Memory
from mtc.studies.campaign.subject import Case, Target, make_case
from mtc.studies.differences import Tolerance, gaps
from mtc.studies.hardware import choose_workers, private_engine

Gpus: TypeAlias = int | Sequence[int] | None

_MOST_FAULTS = 10_000_000
_MOST_ROWS = 32
_MOST_WORKERS = 8  # Restarts take far longer than trials, so several workers overlap theirs.
_TIMINGS = 9
_TIMING_SECONDS = 0.25  # Fewer timings are enough after this long.
_PATIENCE = 20  # A call hangs after this many times its clean time, and a second at least.


def campaign(
    variants: Mapping[str, TaskBase] | Iterable[TaskBase],
    table: Any,
    *,
    faults: int = 1000,
    into: Literal["memory", "registers"] = "memory",
    seed: int = 0,
    tolerance: float | None = None,
    timeout: float | None = None,
    confidence: float = 0.95,
    gpus: Gpus | Mapping[str, Gpus] = None,
) -> Campaign:
    """Flip bits in each variant's calls, and compare their mean executions between failures.

    `variants` are kernels or jit functions, by name; the first is the baseline. Each gets `faults`
    trials on the table's rows. An output that moves by more than `tolerance` is corrupted, and a
    call that outlasts `timeout` has hung. `gpus=[2]` picks a card and `gpus=0` the CPU; a dict
    picks one for each variant.
    """
    tasks = _named(variants)
    check_count("faults", faults or 0, 1, _MOST_FAULTS)
    with_options("campaign", Options(), {"tolerance": tolerance, "timeout": timeout})
    if into not in ("memory", "registers"):
        raise ValueError(f"into must be 'memory' or 'registers', not {into!r}")
    if not isinstance(confidence, numbers.Real) or not 0 < float(confidence) < 1:
        raise ValueError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise ValueError(f"seed must be a whole number from 0 up, not {seed!r}")
    cards = gpus if isinstance(gpus, Mapping) else dict.fromkeys(tasks, gpus)
    for name in cards.keys() - tasks.keys():
        raise ValueError(f"gpus names {name!r}, but the variants are: {', '.join(tasks)}")

    settings = _Settings(faults, into, int(seed), tolerance, timeout)
    studies = [_Study(name, task, table, cards.get(name), settings) for name, task in tasks.items()]
    found = {study.name: study.run() for study in studies}
    return Campaign(into, int(seed), confidence, found)


def _named(variants: Any) -> dict[str, TaskBase]:
    if isinstance(variants, Mapping):
        named = {str(name): task for name, task in variants.items()}
    else:
        named, uses = {}, collections.Counter[str]()
        for task in variants if isinstance(variants, Iterable) else [variants]:
            uses[name := getattr(task, "name", "variant")] += 1
            named[name if uses[name] == 1 else f"{name} {uses[name]}"] = task
    if not named:
        raise ValueError("A campaign needs at least one variant.")
    return named


class _Settings(NamedTuple):
    faults: int
    into: str
    seed: int
    tolerance: float | None
    timeout: float | None


class _Row(NamedTuple):
    number: int
    case: Case
    expected: Any
    target: Target
    seconds: float
    median_seconds: float
    timeout: float


class _Study:
    """One variant. Its trials each run alone in a worker, so that none can spoil another."""

    def __init__(self, name: str, task: Any, table: Any, gpus: Gpus, settings: _Settings) -> None:
        self.name, self._settings = name, settings
        kernel = _checked(name, task, settings.into)
        options, definition = kernel._options, kernel.definition
        self._timeout = settings.timeout or options.timeout
        tolerance = options.tolerance if settings.tolerance is None else settings.tolerance
        exact = tolerance is None and not definition.program.float_atomics
        self._tolerance = Tolerance(0.0 if exact else tolerance)
        self._worker = _worker(name, gpus, options.on, settings.into)
        matched, bound = matched_rows(task, table), bound_values(task)
        count = min(len(matched), _MOST_ROWS)
        rows = np.random.default_rng(settings.seed).choice(len(matched), count, replace=False)
        self._cases = {
            row: make_case(definition, bound | row_of(matched, row))
            for row in sorted(rows.tolist())
        }

    def run(self) -> Variant:
        count = min(usable_cores(), _MOST_WORKERS, self._settings.faults)
        # The engines close first, so that no thread is left waiting after Ctrl-C.
        with concurrent.futures.ThreadPoolExecutor(count) as pool, contextlib.ExitStack() as stack:
            engines = [private_engine([self._worker]) for _ in range(count)]
            for engine in engines:
                stack.callback(engine.start().close, cancel=True)
            rows = pool.submit(self._measure, engines[0]).result()
            plan = self._plan(rows)
            shares = [plan[lane::count] for lane in range(count)]
            outcomes = list(pool.map(self._try_all, engines, shares))
        trials = [
            Trial(row.number, fault, outcomes[index % count][index // count])
            for index, (row, fault, _) in enumerate(plan)
        ]
        seconds, device = sum(row.seconds for row in rows), self._worker.device
        bits = sum(row.seconds * row.target.bits for row in rows) / seconds
        jitter = sum(row.median_seconds for row in rows) / seconds
        place = device.name if device.kind == "gpu" else "cpu"
        return Variant(self.name, place, seconds / len(rows), bits, trials, jitter)

    def _measure(self, engine: Engine) -> list[_Row]:
        with engine.active():
            expected = {number: self._time(number, case) for number, case in self._cases.items()}
            stages, rows = engine.report().stages, []
            for number, case in self._cases.items():
                own = (part for key, part in stages.items() if key.startswith(f"{number}:"))
                times = [max(part["mean"], 1e-9) for part in own]
                least, median = min(times), float(np.median(times))
                target, clean = self._target(case, expected[number], median)
                timeout = self._timeout or max(_PATIENCE * clean, 1.0)
                rows.append(_Row(number, case, expected[number], target, least, median, timeout))
        return rows

    def _time(self, number: int, case: Case) -> Any:
        expected, began = case.run(), time.perf_counter()
        for turn in range(_TIMINGS):
            with stage(f"{number}:{turn}"):
                self._check_clean(case, case.run(), expected)
            if turn and time.perf_counter() - began > _TIMING_SECONDS:
                break
        return expected

    def _target(self, case: Case, expected: Any, seconds: float) -> tuple[Target, float]:
        """And how long a trial takes if its fault does nothing."""
        if self._settings.into == "memory":
            return Memory(case), seconds
        target = registers.Registers(case)
        began = time.perf_counter()
        self._check_clean(case, target.unharmed(), expected)
        return target, time.perf_counter() - began

    def _differs(self, value: Any, expected: Any) -> bool:
        return any(gap.count for gap in gaps(value, expected, self._tolerance))

    def _check_clean(self, case: Case, value: Any, expected: Any) -> None:
        if self._differs(value, expected):
            raise Disagreement(
                f"{described(self.name, case.arguments)} gave two different results without any "
                "fault, so corruption can't be told from noise. Pass a tolerance."
            )

    def _plan(self, rows: list[_Row]) -> list[tuple[_Row, str, Any]]:
        """Rows get faults by their bits and not by measured times, so that a seed repeats."""
        settings, bits = self._settings, np.array([row.target.bits for row in rows])
        if not bits.any():
            raise ValueError(f"{self.name} has no {settings.into} to strike")
        random = np.random.default_rng([settings.seed, zlib.crc32(self.name.encode())])
        chosen = random.choice(len(rows), settings.faults, p=bits / bits.sum())
        return [(rows[at], *rows[at].target.strike(random, rows[at].timeout)) for at in chosen]

    def _try_all(self, engine: Engine, plan: list[tuple[_Row, str, Any]]) -> list[Outcome]:
        with engine.active():
            return [self._try(row, run) for row, _, run in plan]

    def _try(self, row: _Row, run: Callable[[], Any]) -> Outcome:
        try:
            return "corrupted" if self._differs(run(), row.expected) else "masked"
        except TaskTimeout:
            return "hung"
        except DeviceFault:
            # This shows that the device is still sound, and renews the engine's restart budget.
            self._check_clean(row.case, row.case.run(), row.expected)
            return "crashed"
        except (Error, concurrent.futures.CancelledError):
            raise
        except Exception as error:
            jit = row.case.definition.program.jit
            if jit and any(type(error) is kind for kind, *_ in jit.errors.values()):
                return "crashed"
            raise


def _checked(name: str, task: Any, into: str) -> KernelTask:
    kernel = as_kernel(task)
    if kernel is None:
        raise TypeError(f"Variant {name!r} must be a kernel or a jit function, not {task!r}")
    program = kernel.definition.program
    if program.stateful:
        raise TypeError(f"{name} keeps state on the device, so one fault would reach later trials")
    if not kernel.definition.outputs:
        raise TypeError(f"{name} has no output in which a corruption could show")
    if program.jit and into == "registers":
        raise TypeError(f"{name} is a jit function: register faults need a CUDA kernel")
    return kernel


def _worker(name: str, gpus: Gpus, on: str | None, into: str) -> WorkerSpec:
    if on == "cpu":
        gpus = 0
    elif on == "gpu" and not gpus:
        gpus = 1
    worker = choose_workers(1, gpus)[0]
    if into == "memory":
        return worker
    if "CUDA_VISIBLE_DEVICES" not in worker.environment:
        raise SiteError(
            f"Register faults need an NVIDIA GPU, but {name} would run on {worker.device.name}. "
            "Use into='memory'."
        )
    return dataclasses.replace(worker, backend=registers.BACKEND)
