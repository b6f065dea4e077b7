"""An engine as a `concurrent.futures.Executor`."""

from __future__ import annotations

import collections
import concurrent.futures
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import Any, Literal

import numpy as np

from mtc.adapters.callables import Caller, as_task
from mtc.engine.engine import Engine, current_engine
from mtc.engine.loop import Loop
from mtc.engine.signals import interruptibly
from mtc.language.future import Future
from mtc.language.future_array import FutureArray
from mtc.model.indexing import ints, join
from mtc.model.values import OUTPUT_BITS, assemble

_ROWS_AT_ONCE = 1 << 14
_BURST_CALLS, _BURST_SECONDS = 8, 0.0005  # A burst goes on while calls come at least this fast.
_LONGEST_BURST_SECONDS = 0.02
_FEW_CALLS = 2  # A link of a chain, and the one before it while its callbacks run.


class StandardFuture(concurrent.futures.Future[Any]):
    """The standard library's kind of future, for one call."""

    def __init__(self, source: Future, loop: Loop) -> None:
        super().__init__()
        self._source: Future | None = source
        self._loop = loop

    def cancel(self) -> bool:
        source = self._source
        return super().cancel() if source is not None and source.cancel() else self.cancelled()

    def running(self) -> bool:
        if (source := self._source) is None:
            return False
        call, graph = source._ref >> OUTPUT_BITS, self._loop.scheduler.graph
        return call < graph.end and not graph.calls.lane[call] and not source.cancelled()

    def result(self, timeout: float | None = None) -> Any:
        self._wait(timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception(0)

    def _wait(self, timeout: float | None) -> None:
        if not self.done():
            self._loop.about_to_block()
            interruptibly(self._ends_within, timeout)

    def _ends_within(self, seconds: float) -> bool:
        try:
            super().exception(seconds)
        except TimeoutError:
            return False
        return True

    def _settle(self) -> None:
        """Take over the call's outcome, which frees the engine's copy."""
        source, self._source = self._source, None
        assert source is not None
        try:
            value = source.result()
        except BaseException as error:
            if source.cancelled():
                super().cancel()
                self.set_running_or_notify_cancel()
            else:
                self.set_exception(error)
        else:
            self.set_result(value)


class Executor(concurrent.futures.Executor):
    """Runs callables on an engine's workers. Shutting it down leaves the engine running."""

    def __init__(self, engine: Engine | None = None) -> None:
        self._engine = engine or current_engine()
        self._caller = Caller()
        self._futures: dict[int, StandardFuture] = {}  # The unfinished ones, by call.
        self._maps: set[FutureArray] = set()
        self._unwatched: collections.deque[int] = collections.deque()
        self._taking = threading.Lock()
        self._watch_is_due = False
        self._shut_down = False
        self._drained = threading.Event()

    def _check_open(self) -> None:
        if self._shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def submit(
        self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[Any]:
        """`fn` may also be an mtc task. A call that can't be made gives a failed future."""
        self._check_open()
        with self._engine.active():
            try:
                source = self._caller.call(fn, args, kwargs)
            except (TypeError, ValueError) as error:
                failed: concurrent.futures.Future[Any] = concurrent.futures.Future()
                failed.set_exception(error)
                return failed
        loop, call = self._engine._loop, source._ref >> OUTPUT_BITS
        future = self._futures[call] = StandardFuture(source, loop)
        self._unwatched.append(call)
        # Watching wakes the engine. Left to another thread, it covers many calls at a time.
        if len(self._futures) <= _FEW_CALLS:
            self._watch_new_calls()
        elif not self._watch_is_due:
            self._watch_is_due = True
            loop.threads.submit([self._watch_new_calls])
        if loop.intake.closed:  # That thread may have ended.
            self._watch_new_calls()
        loop.about_to_block()  # A flow may go on to wait in ways that the engine can't see.
        return future

    def _watch_new_calls(self) -> None:
        # In the middle of a burst of calls, waking the engine would cut it into tiny bundles.
        seen, deadline = 0, time.monotonic() + _LONGEST_BURST_SECONDS
        while len(self._unwatched) >= seen + _BURST_CALLS and time.monotonic() < deadline:
            seen = len(self._unwatched)
            time.sleep(_BURST_SECONDS)
        self._watch_is_due = False
        with self._taking:
            calls = [self._unwatched.popleft() for _ in range(len(self._unwatched))]
        self._engine._loop.watch(ints(calls), self._deliver)

    def _deliver(self, call: int) -> None:
        try:
            self._futures[call]._settle()
        finally:
            del self._futures[call]
            self._note_if_drained()

    def map(
        self,
        fn: Callable[..., Any],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **options: Any,
    ) -> Iterator[Any]:
        """`chunksize` is ignored, since the engine sizes its bundles by measured time."""
        self._check_open()
        if any(value is not None for value in options.values()):  # Such as 3.14's `buffersize`.
            return super().map(fn, *iterables, timeout=timeout, **options)
        deadline = None if timeout is None else time.monotonic() + timeout
        if not (columns := _columns(iterables)):
            return iter(())
        with self._engine.active():
            futures = as_task(fn).map(*columns)
        self._maps.add(futures)
        self._follow(futures)
        return _results(futures, deadline, self._engine._loop)

    def _follow(self, futures: FutureArray, _: int = 0) -> None:
        """Keep a map until its last call has ended."""
        loop = self._engine._loop
        unfinished = futures._ids[~loop.store.settled(futures._ids)]
        if len(unfinished):
            loop.watch(unfinished[-1:], functools.partial(self._follow, futures))
        else:
            self._maps.remove(futures)
            self._note_if_drained()

    def _note_if_drained(self) -> None:
        if self._shut_down and not self._futures and not self._maps:
            self._drained.set()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `cancel_futures`, calls that are not yet with a worker are cancelled."""
        self._shut_down = True
        self._caller.clear()
        self._note_if_drained()
        if self._drained.is_set():
            return
        loop = self._engine._loop
        if cancel_futures:
            futures, maps = self._futures.copy(), self._maps.copy()
            loop.cancel(join([ints(list(futures)), *(rows._ids for rows in maps)]))
            for future in futures.values():
                if (source := future._source) is not None and source.cancelled():
                    future.cancel()
        if wait:
            if loop.is_own_thread():
                # The caller may be one of the callbacks that `_drained` waits for.
                loop.about_to_block()
                concurrent.futures.wait(self._futures.copy().values())
                for rows in self._maps.copy():
                    loop.wait(rows._ids, None)
            else:
                interruptibly(self._drained.wait, None)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> Literal[False]:
        """Calls outlive an error in the script, but not an interruption."""
        finished = isinstance(error, Exception | None) or (
            type(error) is SystemExit and not error.code
        )
        self.shutdown(wait=finished, cancel_futures=not finished)
        return False


def _columns(iterables: tuple[Iterable[Any], ...]) -> list[Any]:
    """Cut to the shortest, as `zip` would; none if there are no rows."""
    if all(type(iterable) in (list, range) for iterable in iterables):
        sequences: Any = iterables
        count = min(map(len, sequences), default=0)
        return [sequence[:count] for sequence in sequences if count]
    return [list(column) for column in zip(*zip(*iterables, strict=False), strict=True)]


def _results(futures: FutureArray, deadline: float | None, loop: Loop) -> Iterator[Any]:
    """The values in order, each as soon as it is there. Stopping early cancels the rest."""
    done = 0
    try:
        while done < len(futures):
            yield futures[done].result(None if deadline is None else deadline - time.monotonic())
            done += 1
            ready = _ready_values(futures[done : done + _ROWS_AT_ONCE], loop)
            yield from ready
            done += len(ready)
    finally:
        if done < len(futures):
            # Not here, as the garbage collector may run this in the engine's own thread.
            loop.threads.submit([functools.partial(loop.cancel, futures._ids[done:])])


def _ready_values(futures: FutureArray, loop: Loop) -> list[Any]:
    """Up to the first row that is unfinished or has failed."""
    ids, store = futures._ids, loop.store
    settled = int(np.append(store.settled(ids), False).argmin())
    count = next(iter(store.failures(ids[:settled])), settled)
    return assemble(count, store.resolve(ids[:count], 0), stack=False) if count else []
