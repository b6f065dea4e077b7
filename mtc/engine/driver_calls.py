"""Calls that run in the script's own process: flows, inline tasks, and mtc's own steps."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from mtc.engine import picking
from mtc.engine.script_threads import ScriptThreads
from mtc.language import scope
from mtc.language.function_arguments import Capture, build
from mtc.language.intake import Intake
from mtc.model.batch import Batch
from mtc.model.generators import Reseeder, travels
from mtc.model.indexing import distinct, ints
from mtc.model.messages import DRIVER, Order, Results, TaskTiming, Timing
from mtc.model.packing import Link, Packed
from mtc.model.records import BundleRecord, Label, Share
from mtc.model.task import Options, Task
from mtc.model.values import OUTPUT_BITS, Failure, Objects
from mtc.node.arguments import cells_of, split_keywords, thaw
from mtc.node.code import Callee, Codes
from mtc.scheduler.events import Commit, Continued, Evaluated
from mtc.scheduler.store import Store

_SAMPLE = 64


class DriverCalls:
    def __init__(
        self, store: Store, intake: Intake, threads: ScriptThreads, post: Callable[[Any], object]
    ) -> None:
        """`post` hands an event or a record to the engine's thread."""
        self._store = store
        self._intake = intake
        self._threads = threads
        self._post = post
        self._resolve = functools.partial(picking.value_of, store)
        self._codes = Codes()
        self._reseeder = Reseeder()
        self.stopped = False

    def start(self, order: Order) -> None:
        """Called by the engine's thread, which runs none of the user's functions itself."""
        outcome = Evaluated()
        recent = functools.lru_cache(4)(self._resolve)  # Many items may be picked from one value.
        for batch in order.batches:
            family = batch.task.family
            if family == "collect":
                picking.collect(self._store, batch, outcome)
            elif family == "item":
                picking.pick(recent, batch, outcome)
            elif batch.task.code is None:
                picking.resolve(self._store, batch, outcome)
            else:
                self._queue(order.number, batch)
        if outcome.values or outcome.errors:
            self._post(outcome)

    def _queue(self, number: int, batch: Batch) -> None:
        columns = [cells_of(column, len(batch)) for column in batch.columns]
        rows = zip(*columns, strict=True) if columns else [()] * len(batch)
        times: list[tuple[int, float, float]] = []

        def run(call: int, cells: tuple[Any, ...]) -> None:
            if self.stopped:
                return
            began = time.time()
            event, returned = self._call(batch, call, cells)
            times.append((call, began, time.time()))
            if len(times) == len(batch) and batch.task.family != "builtin":
                self._post(_record(number, batch, times))
            self._post(event)
            del returned  # Only now: the engine must hear of its futures before they are dropped.

        calls = zip(batch.ids.tolist(), rows, strict=True)
        jobs: list[Callable[[], object]] = [functools.partial(run, *call) for call in calls]
        if batch.task.family == "builtin":
            for job in jobs:
                job()
        else:
            self._threads.submit(jobs)

    def _call(self, batch: Batch, call: int, cells: tuple[Any, ...]) -> tuple[Any, Any]:
        task = batch.task
        try:
            _check_directory(task)
            callee = Callee(task.code, []) if callable(task.code) else self._codes.get(task)
            passed: list[Any] = []
            arguments = [thaw(cell, self._resolve, passed) for cell in cells]
            self._reseeder.reseed(callee.generators, passed, travels.runs_ended, call, 0)
            scope.adopt(self._intake, batch.stage)
            args, kwargs = split_keywords(arguments, batch.keywords)
            returned = callee.function(*args, **kwargs)
            cell = Capture(task.name, by_reference=False).result(returned, self._intake)
        except BaseException as error:
            return Evaluated(errors={call: Failure(error)}), None
        if type(cell) is Link or (type(cell) is Packed and cell.refs):
            rest = task._replace(code=None, family="flow", options=Options(journal=False))
            waiting = Batch(rest, ints([call]), (build([cell]),), (), batch.stage, batch.submitted)
            return Continued(waiting), returned
        outcome = Evaluated([(ints([call]), Objects([cell]))])
        if task.family not in ("flow", "builtin"):
            outcome.commit = Commit(
                [batch.only(ints([call]))], self._imports(cells), outcome.values
            )
        return outcome, None

    def _imports(self, cells: tuple[Any, ...]) -> Results:
        refs = [cell.ref for cell in cells if type(cell) is Link]
        refs += [ref for cell in cells if type(cell) is Packed for ref in cell.refs]
        ids = distinct(ints(refs) >> OUTPUT_BITS)
        return [(ids[rows], values) for rows, values in self._store.gather(ids)]


def _check_directory(task: Task) -> None:
    """A process has one working directory, and this one's is the script's to change."""
    if task.family not in ("flow", "builtin") and task.directory != os.getcwd():
        raise RuntimeError(
            f"{task.name} was called in {task.directory}, which the script has since left. "
            "With inline=True, wait for calls before you change the directory."
        )


def _record(number: int, batch: Batch, times: list[tuple[int, float, float]]) -> BundleRecord:
    task, (ids, starts, ends) = batch.task, np.array(times).T
    seconds, some = float((ends - starts).sum()), slice(None, None, len(times) // _SAMPLE + 1)
    calls = TaskTiming(
        task.name, batch.stage, task.identity, len(times), seconds, seconds, 0,
        ints(ids[some]), starts[some], ends[some],
    )  # fmt: skip
    timing = Timing(starts.min(), ends.max(), {"kernel": seconds}, [calls])
    share = Share(Label(task.name, batch.stage), len(batch), batch.submitted, batch.ids.item(0))
    return BundleRecord(number, timing.received, timing.finished, [share], [(DRIVER, timing)], ())
