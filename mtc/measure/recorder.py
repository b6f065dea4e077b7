"""The engine's one way into measuring."""

from __future__ import annotations

import threading
import time
import warnings
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mtc.measure.ledger import Ledger
from mtc.measure.live import Feed
from mtc.measure.progress import Progress
from mtc.measure.status import Gauge
from mtc.measure.trace import Trace
from mtc.model.records import Backlog, Record, Submission

if TYPE_CHECKING:
    from mtc.measure.report import Report

_TURN = 0.2  # Seconds between looks at the progress display and the live feed.
_PAUSE = 1.0
_STEPS = 128  # Records are entered many at a time, while the code for it is in the CPU's cache.
_HIDDEN_STEPS = 12  # So few take less time than a worker needs to answer.


class Recorder:
    """The engine's thread calls `record`, `tick` and `close`; any thread may call the rest."""

    def __init__(
        self, trace: Path | None, progress: bool | None, clock: Callable[[], float] = time.time
    ) -> None:
        self._clock = clock
        self._trace = None if trace is None else Trace(trace)
        self._ledger = Ledger(self._trace)
        self._gauge = Gauge(self._ledger)
        self._progress = Progress(progress, self._gauge.tasks)
        self._steps: deque[tuple[list[Record], float, float]] = deque()
        self._lock = threading.RLock()  # Guards the ledger.
        self._started = clock()
        self._capturing = 0.0
        self._next_turn = 0.0
        self._feed: Feed | None = None
        self._feed_due = self._started + _TURN  # The shortest runs never pay for a socket.
        self._closed = False

    def record(self, records: list[Record]) -> None:
        if not records:
            return
        steps = self._steps
        steps.append((records[:], self._clock(), self._capturing))
        # New calls have just been sent out, so a script that waits for them loses nothing now.
        due = _HIDDEN_STEPS if type(records[0]) is Submission else _STEPS
        if len(steps) >= due or len(records) >= _STEPS:
            self._unless_reporting(self._catch_up)

    def spent(self, phase: Literal["submit", "schedule"], seconds: float) -> None:
        if phase == "submit":
            self._capturing += seconds
        else:
            self._ledger.scheduling += seconds

    def tick(self, now: float, backlog: Callable[[], Backlog]) -> None:
        if not 0 < self._next_turn - now <= _TURN and not self._closed:
            self._unless_reporting(lambda: self._take_turn(now, backlog))

    def report(self) -> Report:
        from mtc.measure.summary import summarise

        with self._lock:
            self._catch_up()
            return summarise(self._ledger)

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self._catch_up()
            if self._feed is not None:
                self._feed.close()
            now = self._clock()
            self._progress.update(now, self._busy(now))
            self._progress.update(now, busy=False)
            if self._trace is not None:
                self._trace.write(min(self._started, self._ledger.began or self._started))

    def _busy(self, now: float) -> bool:
        """A script that waits for each result is idle for a moment, again and again."""
        last = self._ledger.last_settlement
        return self._ledger.unsettled > 0 or (last is not None and now - last.time < _PAUSE)

    def _unless_reporting(self, work: Callable[[], None]) -> None:
        """The engine never waits for a thread that is making a report."""
        if self._lock.acquire(blocking=False):
            try:
                work()
            finally:
                self._lock.release()

    def _take_turn(self, now: float, backlog: Callable[[], Backlog]) -> None:
        self._next_turn = now + _TURN
        self._catch_up()
        self._gauge.read(now)
        if now >= self._feed_due:
            self._open_feed()
        if self._feed is not None:
            self._feed.serve(lambda: self._gauge.status(now, backlog()))
        self._progress.update(now, self._busy(now))

    def _catch_up(self) -> None:
        for _ in range(len(self._steps)):
            self._ledger.add(*self._steps.popleft())

    def _open_feed(self) -> None:
        self._feed_due = float("inf")
        try:
            self._feed = Feed()
        except OSError as error:
            warnings.warn(f"`mtc top` won't see this run: {error}", RuntimeWarning, stacklevel=1)
