"""Threads and callbacks that wait for calls. Only the engine's thread changes these tables."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mtc.engine.signals import interruptibly
from mtc.model.indexing import Ints, Rows
from mtc.scheduler.store import Store

_FEW_GATES = 16


class Gate:
    """Holds a thread until `condition`, tested by the engine after each step, is true."""

    __slots__ = ("_lock", "abandoned", "condition")

    def __init__(self, condition: Callable[[], bool]) -> None:
        self.condition = condition
        self.abandoned = False
        self._lock = threading.Lock()
        self._lock.acquire()

    def open(self) -> None:
        self._lock.release()

    def wait(self, timeout: float | None) -> bool:
        try:
            return interruptibly(lambda limit: self._lock.acquire(timeout=limit), timeout)
        finally:
            self.abandoned = True


class AllSettled:
    """A condition that looks at each call only until it has settled."""

    def __init__(self, store: Store, ids: Rows) -> None:
        self._store = store
        self._ids = ids
        self._done = 0
        self._count = ids.stop - ids.start if isinstance(ids, slice) else len(ids)

    @property
    def next_call(self) -> int:
        """One that was unsettled at the last look."""
        ids = self._ids
        return ids.start + self._done if isinstance(ids, slice) else ids.item(self._done)

    def __call__(self) -> bool:
        ids, window = self._ids, 16
        while self._done < self._count:
            stop = min(self._done + window, self._count)
            if isinstance(ids, slice):
                where = self._store.where[ids.start + self._done : ids.start + stop]
            else:
                where = self._store.settled(ids[self._done : stop])
            if np.count_nonzero(where) < stop - self._done:
                self._done += int(np.append(where, 0).astype(bool).argmin())
                return False
            self._done, window = stop, 8 * window
        return True


class Gates:
    """Where many threads wait, each is left alone until the call that holds it up has settled."""

    def __init__(self) -> None:
        self._due: list[Gate] = []
        self._behind: dict[int, list[Gate]] = {}

    def add(self, gate: Gate) -> None:
        self._due.append(gate)

    def hear(self, settled: list[Ints]) -> None:
        for ids in settled if self._behind else ():
            for call in filter(self._behind.__contains__, ids.tolist()):
                self._due += self._behind.pop(call)

    def test(self) -> None:
        if not self._due:
            return
        gates, self._due = self._due, []
        many = len(gates) + len(self._behind) > _FEW_GATES
        for gate in gates:
            if gate.condition():
                gate.open()
            elif gate.abandoned:
                continue
            elif many and isinstance(gate.condition, AllSettled):
                self._behind.setdefault(gate.condition.next_call, []).append(gate)
            else:
                self._due.append(gate)

    def open_all(self) -> None:
        for gate in itertools.chain(self._due, *self._behind.values()):
            gate.open()
        self._due, self._behind = [], {}


class Watcher(NamedTuple):
    callback: Callable[[int], None]
    in_engine: bool


class Watchers:
    def __init__(self) -> None:
        self._by_call: dict[int, list[Watcher]] = {}

    def add(self, calls: list[int], watcher: Watcher) -> None:
        for call in calls:
            self._by_call.setdefault(call, []).append(watcher)

    def remove(self, calls: list[int], callback: Callable[[int], None]) -> None:
        for call in calls:
            if kept := [w for w in self._by_call.pop(call, ()) if w.callback is not callback]:
                self._by_call[call] = kept

    def due(self, settled: list[Ints]) -> Iterator[tuple[Watcher, int]]:
        for ids in settled if self._by_call else ():
            for call in filter(self._by_call.__contains__, ids.tolist()):
                for watcher in self._by_call.pop(call):
                    yield watcher, call
