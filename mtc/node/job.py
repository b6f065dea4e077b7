"""One order as a worker carries it out: what it has learnt, and the reply that is taking shape."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mtc.model.faults import Flips
from mtc.model.indexing import Array, Ints, Mask, distinct, join, locate
from mtc.model.messages import Order, Reply, Run, TaskTiming, Timing
from mtc.model.packing import pack
from mtc.model.values import Failure
from mtc.node.legs import Known, Part
from mtc.node.progress import Progress

_SAMPLE = 64


class Spoiled(Exception):
    """Memory was damaged, so nothing in the order counts."""

    def __init__(self, suspects: Ints) -> None:
        self.suspects = suspects


def failure_of(error: BaseException) -> Failure:
    """An exception made ready for another process, with its traceback."""
    from mtc.node.exceptions import make_picklable

    try:
        summary = f"{type(error).__name__}: {error}"
    except Exception:
        summary = type(error).__name__
    try:
        make_picklable(error)
        return Failure(pack(error), summary)
    except Exception as problem:
        message = f"The task raised {summary}, and that exception can't be pickled: {problem}"
        return failure_of(TypeError(message).with_traceback(error.__traceback__))


class _Phase:
    __slots__ = ("_began", "_job", "_name")

    def __init__(self, job: Job, name: str) -> None:
        self._job, self._name = job, name

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self._job.spend(self._name, time.perf_counter() - self._began)


class Job:
    def __init__(self, order: Order, progress: Progress, lock: threading.Lock) -> None:
        self.order = order
        self.began = time.time()
        self.progress = progress
        self.ids = join([batch.ids for batch in order.batches])
        self.ids = distinct(self.ids) if len(order.batches) > 1 else self.ids
        self.count = len(self.ids)
        self.known = Known(order.imports, self.ids)
        self.several_legs = False
        self.stays_on_device = False
        # Set by a leg that can give back its unstarted calls while it is stuck in one.
        self.interrupt: Callable[[], Reply | None] | None = None
        self.lock = lock  # Held by that other thread.
        self._begin_reply()

    def _begin_reply(self) -> None:
        self.runs = [Run(self.order.device) for _ in self.order.replicas]
        self.timing = Timing(received=time.time())

    def take_reply(self, **fields: Any) -> Reply:
        timing = self.timing
        timing.finished = time.time()
        reply = Reply(self.order.number, self.order.device, self.runs, timing, **fields)
        self._begin_reply()
        return reply

    def wanted(self, ids: Ints) -> Mask:
        if not len(self.order.unwanted):
            return ids >= 0
        return locate(self.order.unwanted, ids) < 0

    def tries(self, ids: Ints) -> Any:
        """How many earlier rounds each call has had; 0 if none has had any."""
        tries = self.order.tries
        return 0 if tries is None else tries[locate(self.ids, ids)].astype(np.int64)

    def flips(self, ids: Ints, replica: int, apart: bool = False) -> Flips | None:
        order = self.order
        if order.faults is None:
            return None
        executions = np.zeros(len(ids), np.int64) + 2 * self.tries(ids) + replica
        return order.faults.choose(ids, executions, order.device, order.place + apart * replica)

    def fail(self, errors: Mapping[int, BaseException]) -> None:
        packed = {id(error): error for error in errors.values()}
        failures = {key: failure_of(error) for key, error in packed.items()}
        self.runs[0].errors.update((call, failures[id(error)]) for call, error in errors.items())

    def phase(self, name: str) -> _Phase:
        return _Phase(self, name)

    def spend(self, phase: str, seconds: float) -> None:
        self.timing.phases[phase] = self.timing.phases.get(phase, 0.0) + seconds

    def record(
        self,
        part: Part,
        started: Array,
        ended: Array,
        offset: float,
        filling: Any = 1.0,
        nbytes: int = 0,
        **fields: int,
    ) -> None:
        """Note a part's calls, from times in nanoseconds that are 0 for calls that didn't run."""
        ids, calls = part.ids, int(np.count_nonzero(ended))
        if not calls:
            return
        durations = ended - started
        seconds = (sum(durations.tolist()) if calls <= _SAMPLE else int(durations.sum())) / 1e9
        varies = isinstance(filling, np.ndarray)
        busy = float(durations @ filling) / 1e9 if varies else seconds * float(filling)
        if calls < len(ids):
            ran = ended != 0
            ids, started, ended = ids[ran], started[ran], ended[ran]
        if calls > _SAMPLE:
            sample = np.arange(_SAMPLE) * calls // _SAMPLE
            sample[0], sample[-1] = started.argmin(), ended.argmax()
            ids, started, ended = ids[sample], started[sample], ended[sample]
        self.timing.tasks.append(
            TaskTiming(
                part.name,
                part.batches[0].stage,
                part.task.identity,
                calls,
                seconds,
                busy,
                nbytes * calls // part.count,
                ids,
                started * 1e-9 + offset,
                ended * 1e-9 + offset,
                **fields,
            )
        )
