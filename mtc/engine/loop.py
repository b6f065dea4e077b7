"""The one thread that drives the scheduler, and the ways in which other threads talk to it."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import os
import selectors
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

from mtc.engine import picking
from mtc.engine.driver_calls import DriverCalls
from mtc.engine.notices import Notices
from mtc.engine.script_threads import ScriptThreads
from mtc.engine.waiters import AllSettled, Gate, Gates, Watcher, Watchers
from mtc.language import scope
from mtc.language.frozen import Pauses
from mtc.language.intake import FEWEST_ROWS_PER_SEAL, Intake
from mtc.measure.recorder import Recorder
from mtc.model.batch import Batch
from mtc.model.errors import Error, JournalError
from mtc.model.indexing import Ints, Rows
from mtc.model.messages import DRIVER, JOURNAL, Order, Printed, Unusable
from mtc.model.records import BundleRecord
from mtc.model.segments import spares
from mtc.node.discovery import usable_cores
from mtc.node.lingering import Lingering
from mtc.node.pool import Pool
from mtc.scheduler.events import Abort, Cancel, Dropped, Event, Instructions, Settings, Submitted
from mtc.scheduler.scheduler import Scheduler

if TYPE_CHECKING:
    from mtc.engine.journal import Journal

MOST_PENDING_CALLS = 1 << 20  # Beyond this, or the bytes below, submission pauses.
MOST_PENDING_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 16
_IDLE_SECONDS = 0.001  # Open calls are sealed when none has been added for this long,
_OLDEST_SECONDS = 0.02  # or when the first is this old: a few times that in a long stream.
_SOONEST_SECONDS = 0.004  # Or this old, for the first calls after a wait.
_HEAD_START_CALLS = 1 << 18
_TICK_SECONDS = 0.2


class Loop:
    """An intake's `Sink`."""

    def __init__(
        self, settings: Settings, pool: Pool, recorder: Recorder, journal: Journal | None
    ) -> None:
        self.scheduler = Scheduler(settings)
        self.store = self.scheduler.store
        self.intake = Intake(self)
        self.threads = ScriptThreads(self.wake)
        self.notices = Notices(self.threads)
        self.error: BaseException | None = None
        self._pool, self._recorder, self._journal = pool, recorder, journal
        self._driver = DriverCalls(self.store, self.intake, self.threads, self._post)
        self._inbox: collections.deque[Any] = collections.deque()
        self._gates = Gates()
        self._watchers = Watchers()
        self._process = os.getpid()
        self._stopping = self._ended = False
        self._door = threading.RLock()  # Nothing is posted, and no pipe written, after the end.
        self._awake = False
        self._wake_read, self._wake_write = os.pipe()
        self._sources = selectors.DefaultSelector()
        for source in (self._wake_read, pool):
            self._sources.register(source, selectors.EVENT_READ)
        self._lingering = Lingering(usable_cores())
        self._last_growth = 0, 0.0
        self._next_expiry = 0.0
        self._thread = threading.Thread(target=self._run, name="mtc-engine", daemon=True)

    # For any thread.

    def start(self) -> None:
        self._thread.start()
        self.flush()  # So that the devices have joined.

    def flush(self) -> None:
        """Wait until the engine has seen all that this thread has done."""
        if not self.forked:
            self._pass(lambda: True, None)

    @property
    def forked(self) -> bool:
        return os.getpid() != self._process

    def wake(self) -> None:
        if not self._awake and not self.forked:
            with self._door:
                if not self._ended:
                    os.write(self._wake_write, b".")

    def _post(self, item: Any) -> bool:
        if self.forked:
            raise RuntimeError("This engine belongs to the parent process; start one in the child.")
        with self._door:
            if self._ended:
                return False
            self._inbox.append(item)
        self.wake()
        return True

    def _pass(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        gate = Gate(condition)
        passed = not self._post(gate) or gate.wait(timeout)
        if self._ended and self.error and (self.scheduler.graph.unsettled or not condition()):
            raise self.error
        return passed

    def catch_up(self) -> None:
        if threading.current_thread() is self._thread:
            return
        if not self.threads.inside:
            self._pass(lambda: not self._is_behind(), None)
        elif self.intake.pause_at:  # Flows and callbacks may be what the backlog waits for.
            self.flush()

    def wait(self, ids: Rows, timeout: float | None) -> bool:
        settled = AllSettled(self.store, ids)
        if settled():
            return True
        self.about_to_block()
        return self._pass(settled, timeout) or AllSettled(self.store, ids)()

    def wait_for_all(self, timeout: float | None) -> bool:
        if self.threads.inside:
            raise RuntimeError("A flow or callback can't wait for the engine that is running it.")

        Pauses.count += 1

        def quiet() -> bool:
            # In this order: a job adds its calls, and posts its outcome, before it counts as done.
            idle = self.threads.idle and self.intake.opened is None and not self._inbox
            return idle and not self.scheduler.graph.unsettled

        return self._pass(quiet, timeout)

    def is_own_thread(self) -> bool:
        return self.threads.inside

    def about_to_block(self) -> None:
        Pauses.count += 1
        self.intake.stream_start = self.intake.next_ref
        self.threads.step_aside()

    def watch(self, ids: Ints, callback: Callable[[int], None], in_engine: bool = False) -> None:
        if not self._post(functools.partial(self._watch, ids, Watcher(callback, in_engine))):
            for call in ids.tolist():
                callback(call)

    def unwatch(self, ids: Ints, callback: Callable[[int], None]) -> None:
        self._post(functools.partial(self._watchers.remove, ids.tolist(), callback))

    def cancel(self, ids: Ints) -> None:
        if self._post(Cancel(ids)):
            self.flush()

    def pick_now(self, batch: Batch) -> None:
        if not self._ended:
            raise RuntimeError("The engine is closing.")
        picking.pick_now(self.store, batch)

    def stop(self, patience: float | None) -> None:
        """Cancel whatever is unsettled, end the workers, and wait that long for callbacks."""
        with self.intake.lock:
            self.intake.closed = True
        self._driver.stopped = True
        self._post(self._begin_stopping)
        self._thread.join()
        self.threads.close(patience)

    # For the engine's thread.

    def _run(self) -> None:
        spares.keep(self)
        try:
            while not self._stopping:
                self._sleep()
                self._step()
            self._follow(self.scheduler.step([Abort(CancelledError())], time.time()))
            while self.store.untidy:
                self.store.tidy()
        except BaseException as cause:
            self.error = Error(f"The engine has failed: {cause!r}")
            self.error.__cause__ = cause
            self._give_up()
        finally:
            spares.stop_keeping(self)
            self._end()

    def _give_up(self) -> None:
        assert self.error is not None
        with self.intake.lock:
            self.intake.closed = True
        with contextlib.suppress(Exception):  # Then waiters get `error` from `_pass` instead.
            batches = self.intake.seal()
            events: list[Event] = [Abort(self.error), *([Submitted(batches)] if batches else [])]
            self._notify(self.scheduler.step(events, time.time()))

    def _end(self) -> None:
        parts = (self._journal, self._pool, self._recorder)
        for close in (*(part.close for part in parts if part is not None), *self.intake.at_end):
            try:
                close()
            except Exception as error:
                self.error = self.error or error
        with self._door:
            self._ended = True
            self._sources.close()
            os.close(self._wake_read)
            os.close(self._wake_write)
        self._gates.open_all()
        for item in self._inbox:
            if isinstance(item, Gate):
                item.open()
            elif isinstance(item, functools.partial):
                item()
        self._inbox.clear()

    def _begin_stopping(self) -> None:
        self._stopping = True

    def _sleep(self) -> None:
        self._awake = False  # Before the inbox is looked at, or a wake-up could be lost.
        patience = self._pool.patience()
        seconds = min(_TICK_SECONDS, math.inf if patience is None else patience)
        if self.intake.opened is not None:
            seconds = min(seconds, _IDLE_SECONDS)
        if not self._inbox and not self.store.untidy:
            if seconds and self.intake.opened is None and (out := self.scheduler.orders_out):
                self._lingering.until(lambda: self._sources.select(0), out)
            for key, _ in self._sources.select(seconds):
                if key.fd == self._wake_read:
                    os.read(self._wake_read, 1 << 16)
        self._awake = True

    def _is_behind(self) -> bool:
        graph = self.scheduler.graph
        return graph.unsettled > MOST_PENDING_CALLS or graph.nbytes > MOST_PENDING_BYTES

    def _seal_is_due(self, now: float) -> bool:
        intake = self.intake
        if intake.next_ref != self._last_growth[0]:
            self._last_growth = intake.next_ref, now
        opened, idle = intake.opened, not 0 <= now - self._last_growth[1] < _IDLE_SECONDS
        oldest = _OLDEST_SECONDS * intake.rows_per_seal / FEWEST_ROWS_PER_SEAL
        if intake.sealed_ref <= intake.stream_start and not self.scheduler.graph.unsettled:
            oldest = _SOONEST_SECONDS
        return bool(self._inbox) or opened is None or idle or now - opened > oldest

    def _step(self) -> None:
        now, began = time.time(), time.thread_time()
        events: list[Event] = []
        for event in self._pool.poll(self.scheduler.backlog):
            if isinstance(event, Printed):
                self.notices.printed(event)
            else:
                events.append(event)
                if isinstance(event, Unusable) and event.device:
                    self.notices.warn(str(event.error))
        requests = self._take_calls(events) if self._seal_is_due(now) else []
        if events:
            self._follow(self.scheduler.step(events, now))
            self._recorder.spent("schedule", time.thread_time() - began)
        for request in requests:
            request()
        if self._is_behind():
            self.intake.pause_at = 0
        self.store.tidy()
        self._gates.test()
        if self._journal is not None:
            self._journal.tick(now)
        self._recorder.tick(now, self.scheduler.backlog)
        if now >= self._next_expiry:
            self._next_expiry = now + _TICK_SECONDS
            spares.expire()

    def _take_calls(self, events: list[Event]) -> list[Callable[[], None]]:
        """Drops first and calls last, so that whatever refers to a call is handled after it."""
        intake = self.intake
        drops = intake.take_drops()
        posted = [self._inbox.popleft() for _ in range(len(self._inbox))]
        if intake.opened is not None or not intake.pause_at:
            began = time.perf_counter()
            if batches := intake.seal():
                self.notices.submitted(batches)
                events.append(self._submission(self._after_head_start(batches)))
            spent, intake.submit_seconds = intake.submit_seconds, 0.0
            self._recorder.spent("submit", spent + time.perf_counter() - began)
        requests: list[Any] = []
        for item in posted:
            if isinstance(item, Gate):
                self._gates.add(item)
            elif isinstance(item, BundleRecord):
                self._recorder.record([item])
            else:
                (requests if callable(item) else events).append(item)
        if len(drops.ids):
            events.append(Dropped(drops.ids, drops.unread))
        return requests

    def _submission(self, batches: list[Batch]) -> Submitted:
        return Submitted(batches, self._journal.submitted(batches) if self._journal else None)

    def _after_head_start(self, batches: list[Batch]) -> list[Batch]:
        """Entering a large map takes a while, so idle devices start on a part. Returns the rest."""
        batch, busy = batches[0], self.scheduler.graph.unsettled
        if len(batches) > 1 or len(batch) < 2 * _HEAD_START_CALLS or busy:
            return batches
        head = self._submission([batch[:_HEAD_START_CALLS]])
        self._follow(self.scheduler.step([head], time.time()))
        return [batch[_HEAD_START_CALLS:]]

    def _follow(self, instructions: Instructions) -> None:
        for order in instructions.orders:
            self._send(order)
        try:  # After the orders: a command is recorded only once its files are in place.
            for commit in instructions.commits:
                assert self._journal is not None
                self._journal.record(commit)
        except JournalError as error:
            self._post(Abort(error))
            self.error = self.error or error
        faults = self.scheduler.settings.faults
        for record in instructions.records:
            if faults and isinstance(record, BundleRecord):
                faults.injected += sum(timing.injected for _, timing in record.timings)
        self._recorder.record(instructions.records)
        self.notices.heard(instructions)
        self._notify(instructions)

    def _send(self, order: Order) -> None:
        if order.device == DRIVER:
            self._driver.start(order)
        elif order.device == JOURNAL:
            assert self._journal is not None
            self._post(self._journal.look_up(order))
        else:
            self._pool.send(order)

    def _watch(self, ids: Ints, watcher: Watcher) -> None:
        settled = self.store.settled(ids)
        self._watchers.add(ids[~settled].tolist(), watcher)
        self._call_back([(watcher, call) for call in ids[settled].tolist()])

    def _notify(self, instructions: Instructions) -> None:
        self._gates.hear(instructions.settled)
        self._call_back(list(self._watchers.due(instructions.settled)))

    def _call_back(self, due: list[tuple[Watcher, int]]) -> None:
        jobs: list[Callable[[], object]] = []
        for watcher, call in due:
            if watcher.in_engine:
                watcher.callback(call)
            else:
                jobs.append(functools.partial(_as_script, self.intake, watcher.callback, call))
        if jobs:
            self.threads.submit(jobs)


def _as_script(intake: Intake, callback: Callable[[int], None], call: int) -> None:
    scope.adopt(intake, "")
    callback(call)
