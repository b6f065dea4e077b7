"""Waiting for several futures, as `concurrent.futures` does."""

from __future__ import annotations

import collections
import queue
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mtc.language.future import Future
from mtc.language.intake import Intake
from mtc.model.indexing import ints
from mtc.model.values import OUTPUT_BITS

_CONDITIONS = ("ALL_COMPLETED", "FIRST_COMPLETED", "FIRST_EXCEPTION")


class DoneAndNotDone(NamedTuple):
    done: set[Future]
    not_done: set[Future]


def _by_engine(futures: Iterable[Future]) -> dict[Intake, dict[int, list[Future]]]:
    found: dict[Intake, dict[int, list[Future]]] = collections.defaultdict(dict)
    for future in dict.fromkeys(futures):
        if not isinstance(future, Future):
            raise TypeError(f"Only mtc futures can be waited for, not {type(future).__name__}")
        found[future._intake].setdefault(future._ref >> OUTPUT_BITS, []).append(future)
    return found


def _left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)


def as_completed(futures: Iterable[Future], timeout: float | None = None) -> Iterator[Future]:
    """Yield each future when it is done. Raises `TimeoutError` after `timeout` seconds in all."""
    deadline = None if timeout is None else time.monotonic() + timeout
    return _completions(_by_engine(futures), deadline)


def _completions(
    pending: dict[Intake, dict[int, list[Future]]], deadline: float | None
) -> Iterator[Future]:
    for intake, calls in pending.items():
        ids = ints(list(calls))
        for call in ids[intake.sink.store.settled(ids)].tolist():
            yield from calls.pop(call)
    finished: queue.SimpleQueue[tuple[Intake, int]] = queue.SimpleQueue()
    watches = [
        (intake, ints(list(calls)), lambda call, intake=intake: finished.put((intake, call)))
        for intake, calls in pending.items()
        if calls
    ]
    for intake, ids, notify in watches:
        intake.sink.watch(ids, notify, in_engine=True)
    try:
        while remaining := sum(map(len, pending.values())):
            if finished.empty():
                for intake in pending:
                    intake.sink.about_to_block()
            try:
                intake, call = finished.get(timeout=_left(deadline))
            except queue.Empty:
                raise TimeoutError(f"{remaining} futures are unfinished") from None
            yield from pending[intake].pop(call)
    finally:
        for intake, ids, notify in watches:
            intake.sink.unwatch(ids, notify)


def wait(
    futures: Iterable[Future], timeout: float | None = None, return_when: str = "ALL_COMPLETED"
) -> DoneAndNotDone:
    """Wait until all are done, or as `return_when` says, or for `timeout` seconds."""
    if return_when not in _CONDITIONS:
        raise ValueError(f"return_when must be one of {_CONDITIONS}, not {return_when!r}")
    everything = set(futures)
    deadline = None if timeout is None else time.monotonic() + timeout
    if return_when == "ALL_COMPLETED":
        for intake, calls in _by_engine(everything).items():
            intake.sink.wait(ints(sorted(calls)), _left(deadline))
    else:
        try:
            for future in _completions(_by_engine(everything), deadline):
                failure = future._failure()
                if return_when == "FIRST_COMPLETED" or (failure and not failure.cancelled):
                    break
        except TimeoutError:
            pass
    done = {future for future in everything if future.done()}
    return DoneAndNotDone(done, everything - done)
