"""Runs a leg of Python calls, one after another."""

from __future__ import annotations

import array
import contextlib
import functools
import itertools
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from mtc.model.arrays import Arrays
from mtc.model.atoms import ATOMS
from mtc.model.batch import Batch, Column, Constant
from mtc.model.blobs import BLOB_BYTES
from mtc.model.generators import Reseeder
from mtc.model.indexing import Ints, Mask, distinct, ints, nonzero, run_of
from mtc.model.messages import Replica, Reply, Run
from mtc.model.packing import Packed, pack, unpack
from mtc.model.values import OUTPUT_BITS, OUTPUT_MASK, Failure, Values, size_of
from mtc.node import fingerprints
from mtc.node.arguments import cells_of, split_keywords, thaw
from mtc.node.code import Callee
from mtc.node.context import context, end_forked_child
from mtc.node.handover import Unfrozen, has_memory_to_itself, sole_consumers
from mtc.node.job import Job, failure_of
from mtc.node.legs import Leg, Part
from mtc.node.muting import muted
from mtc.node.progress import CALL, NO_CALL, SOME_CALL
from mtc.node.small_arrays import SmallArray, by_column

_NEVER = 2**63
_SPRINT_CALLS = 2048
_MOST_RESULT_BYTES = 1 << 28
_SKIPPED = object()  # The result of a call whose producer has none.

Call = tuple[Callable[..., Any], tuple[Any, ...]]


class _Skip(BaseException):
    pass


@functools.lru_cache(256)
def _passing(count: int, keywords: tuple[str, ...]) -> Callable[..., Any]:
    """Wraps a function, so that it takes by position the arguments that it gets by keyword."""
    cells, named = split_keywords([f"a{at}" for at in range(count)], keywords)
    pairs = ", ".join(f"{str(keyword)!r}: {cell}" for keyword, cell in named.items())
    passed = ", ".join([*cells, f"**{{{pairs}}}"])
    return eval(f"lambda f: lambda {', '.join([*cells, *named.values()])}: f({passed})")


def _by_position(function: Callable[..., Any], batch: Batch) -> Callable[..., Any]:
    return _passing(len(batch.columns), batch.keywords)(function) if batch.keywords else function


class FunctionRun:
    """One replica of a leg. Its calls go in the order of their ids."""

    def __init__(self, job: Job, leg: Leg, replica: Replica, reseeder: Reseeder) -> None:
        self._job, self._leg, self._replica, self._reseeder = job, leg, replica, reseeder
        self._ids = leg.ids[leg.by_id]
        run = run_of(self._ids)
        self._id_list = range(run.start, run.stop) if isinstance(run, slice) else run.tolist()
        self._results: list[Any] = []
        self._stamps = array.array("q")
        self._checksums: dict[int, int] = {}  # Of results that speak for themselves.
        self._reported: int | None = None  # How many calls an early reply has covered.
        self._took_over = -1  # The last call that used up its input, and so can't be run again.
        self._nbytes = 0
        self._deadline = _NEVER
        self._halted = False
        self._positions: dict[int, int] = {}
        if len(leg.sources):
            self._positions = dict(zip(self._id_list, itertools.count()))
        self._imports: dict[int, tuple[Values, int]] = {}
        imported = distinct(leg.imported)
        for rows, values, slots in job.known.pieces(imported) if len(imported) else ():
            found = zip(itertools.repeat(values), slots.tolist())
            self._imports.update(zip(imported[rows].tolist(), found, strict=True))
        self._flips: dict[int, int] = {}
        if leg.verified and (flips := job.flips(self._ids, replica.number)):
            self._flips = dict(zip(flips.rows.tolist(), flips.choices.tolist(), strict=True))

    def run(self, run: Run) -> None:
        job = self._job
        with job.phase("launch"):
            calls = () if self._sprints else self._calls()
        context.replica, context.gpus = self._replica.number, job.order.gpus
        job.progress.begin(NO_CALL)
        self._stamps.append(time.perf_counter_ns())
        if job.order.patience is not None:
            self._deadline = self._stamps[0] + int(job.order.patience * 1e9)
            job.interrupt = None if job.several_legs or job.stays_on_device else self._interrupt
        volume = muted() if self._replica.number else contextlib.nullcontext()
        with volume, contextlib.redirect_stdout(sys.stdout):  # A call may rebind it.
            if self._sprints:
                self._sprint()
            else:
                self._loop(calls)
        end_forked_child()
        job.progress.call = NO_CALL
        with job.lock:
            job.interrupt = None
        self._report(run if self._reported is None else job.runs[0], len(self._results))

    def _loop(self, calls: Iterable[Call]) -> None:
        progress, clock = self._job.progress.words, time.perf_counter_ns
        keep, stamp = self._results.append, self._stamps.append
        as_they_are = frozenset() if self._flips else ATOMS
        for progress[CALL], (function, arguments) in zip(self._id_list, calls, strict=False):
            try:
                value = function(*arguments)
                keep(value if type(value) in as_they_are else self._freeze(value))
            except _Skip:
                keep(_SKIPPED)
            except BaseException as error:
                keep(self._failure(error))
            stamp(now := clock())
            if now > self._deadline:
                break

    @functools.cached_property
    def _sprints(self) -> bool:
        """Whether the calls are so many, and so short, that timing each would double their cost."""
        order, (part, *others) = self._job.order, self._leg.parts
        if others or len(part.batches) > 1 or part.count < _SPRINT_CALLS:
            return False
        watched = order.patience is None or order.timeout is not None or order.isolated
        return (
            not watched and bool(part.batches[0].columns) and self._is_plain(part, part.batches[0])
        )

    def _sprint(self) -> None:
        """Like `_loop`, but a crash names no call, and only `_interrupt` ends it early."""
        (part,), keep = self._leg.parts, self._results.append
        columns = (cells_of(column, part.count) for column in part.batches[0].columns)
        values = map(_by_position(part.code.function, part.batches[0]), *columns)
        self._job.progress.call = SOME_CALL
        while len(self._results) < part.count and not self._halted:
            try:
                for value in values:
                    keep(value if type(value) in ATOMS else self._freeze(value))
                    if self._halted:
                        return
                if len(self._results) < part.count:  # `map` took the call's error for its own end.
                    raise StopIteration
            except BaseException as error:
                keep(self._failure(error))

    def _failure(self, error: BaseException) -> Failure:
        end_forked_child(error)
        traceback = error.__traceback__
        while traceback and traceback.tb_next and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        return failure_of(error.with_traceback(traceback))

    def _freeze(self, value: Any) -> Any:
        if type(value) is Unfrozen:
            return value
        position = len(self._results)
        choice = self._flips.get(position)
        if choice is not None and (spoilt := fingerprints.flipped(value, choice)) is not None:
            value = spoilt
            self._job.timing.injected += 1
        if self._leg.verified and hasattr(type(value), "__mtc_checksum__"):
            self._checksums[position] = value.__mtc_checksum__()
        try:
            packed = self._pack(value)
        except Exception as error:
            message = f"The task's result, a {type(value).__name__}, can't be pickled: {error}"
            raise TypeError(message) from None
        self._nbytes += len(packed.data) if type(packed) is SmallArray else size_of(packed)
        if self._nbytes > _MOST_RESULT_BYTES and self._deadline < _NEVER:
            self._deadline, self._halted = 0, True
        return packed

    def _pack(self, value: Any) -> Any:
        return SmallArray.of(value) or pack(value)

    def _calls(self) -> Iterable[Call]:
        leg = self._leg
        calls = itertools.chain.from_iterable(
            self._batch_calls(part, batch) for part in leg.parts for batch in part.batches
        )
        if len(leg.parts) == len(leg.parts[0].batches) == 1:
            return self._batch_calls(leg.parts[0], leg.parts[0].batches[0])
        return map(list(calls).__getitem__, leg.by_id.tolist())

    def _batch_calls(self, part: Part, batch: Batch) -> Iterator[Call]:
        count = len(batch)
        rows = zip(*(self._cells(part, column, count) for column in batch.columns), strict=False)
        if self._is_plain(part, batch):
            function = _by_position(part.code.function, batch)
        else:
            function = self._invoker(part.code, batch)
        return zip(itertools.repeat(function), rows if batch.columns else [()] * count)

    def _is_plain(self, part: Part, batch: Batch) -> bool:
        """Whether the function can be called on the batch's cells as they are."""

        def plain(column: Column) -> bool:
            values = column.values
            if column.refs is not None or isinstance(values, Arrays):
                return False
            if isinstance(values, Constant):
                return type(values.value) in ATOMS
            return not isinstance(values, list) or Packed not in set(map(type, values))

        needs_care = part.code.generators or part.code.classes.setters
        return not needs_care and all(map(plain, batch.columns))

    def _cells(self, part: Part, column: Column, count: int) -> Iterable[Any]:
        return cells_of(column, count)

    def _invoker(self, callee: Callee, batch: Batch) -> Callable[..., Any]:
        own, progress = self._thaw, self._job.progress
        function = _by_position(self._callable(callee), batch)
        timed = self._job.order.timeout is not None
        classes = callee.classes if callee.classes.setters else contextlib.nullcontext()

        def invoke(*cells: Any) -> Any:
            call = progress.call
            if timed:  # Building its arguments isn't the call's own time.
                progress.call = NO_CALL
            shared: list[Any] = []
            with classes:
                arguments = [cell if type(cell) in ATOMS else own(cell, shared) for cell in cells]
            if shared or callee.generators:
                which = self._job.order.run, call, self._attempt(call)
                self._reseeder.reseed(callee.generators, shared, *which)
            if timed:
                progress.call = call
            result = function(*arguments)
            if type(result) is not np.ndarray or result.nbytes < BLOB_BYTES:
                return result
            del arguments
            alone = object()
            unshared = sys.getrefcount(result) == sys.getrefcount(alone)
            return Unfrozen(result) if unshared and self._can_hand_over(result) else result

        return invoke

    @functools.cached_property
    def _sole_consumers(self) -> Mask:
        leg = self._leg
        possible = len(leg.sources) and not leg.verified and not self._job.stays_on_device
        return sole_consumers(leg)[leg.by_id] if possible else np.zeros(leg.count, bool)

    def _can_hand_over(self, result: np.ndarray) -> bool:
        return self._sole_consumers[len(self._results)] and has_memory_to_itself(result)

    def _callable(self, callee: Callee) -> Callable[..., Any]:
        return callee.function

    def _attempt(self, call: int) -> int:
        """A retry draws afresh; a rerun for a vote must not."""
        return 0 if self._leg.verified else int(np.sum(self._job.tries(ints([call]))))

    def _thaw(self, cell: Any, generators: list[Any]) -> Any:
        return thaw(cell, self._resolve, generators)

    def _resolve(self, ref: int) -> Any:
        position = self._positions.get(ref >> OUTPUT_BITS)
        if position is None:
            values, row = self._imports[ref >> OUTPUT_BITS]
            return self._imported(values, row, ref & OUTPUT_MASK)
        result = self._results[position]
        if type(result) in ATOMS:
            return result
        if result is _SKIPPED or type(result) is Failure:
            raise _Skip
        if type(result) is Unfrozen:
            with self._job.lock:
                if self._results[position] is result:  # Else an early reply has frozen it.
                    self._results[position], self._took_over = None, len(self._results)
                    return result.take()
        return self._earlier(position)

    def _earlier(self, position: int) -> Any:
        result = self._results[position]
        return result.thaw() if type(result) is SmallArray else unpack(result)

    def _imported(self, values: Values, row: int, output: int) -> Any:
        return values.value(row, output)

    def _interrupt(self) -> Reply | None:
        """Called from another thread. Past the deadline, the loop starts at most one more call."""
        early = time.perf_counter_ns() <= self._deadline
        self._halted |= not early
        done = len(self._results)
        pointless = self._reported is not None or done == len(self._ids) or len(self._ids) == 1
        if early or pointless or done == self._took_over:
            return None
        self._report(self._job.runs[0], done)
        self._reported = done
        return self._job.take_reply(running=self._id_list[done])

    def _report(self, run: Run, stop: int) -> None:
        """Add the calls from the last report up to `stop`."""
        job, leg, start = self._job, self._leg, self._reported or 0
        results = self._results[start:stop]
        ran = np.zeros(leg.count, bool)  # By position.
        ran[start:stop] = good = np.ones(stop - start, bool)
        if not set(map(type, results)).isdisjoint((Failure, Unfrozen, object)):
            for at, result in enumerate(results):
                if type(result) is Unfrozen:  # Its consumer hasn't started.
                    results[at] = self._results[start + at] = pack(result.array)
                if type(result) is Failure:
                    run.errors[self._id_list[start + at]] = result
                good[at] = type(result) is not Failure and result is not _SKIPPED
                ran[start + at] = result is not _SKIPPED
        self._record(ran, start, stop)
        positions = start + nonzero(good)
        run.ids.append(self._ids[positions])
        if job.order.checked:
            with job.phase("check"):
                run.checksums.append(self._checksum(results, positions, start))
        if self._replica.returns_values or job.several_legs:
            kept = positions[self._kept(positions)] if self._reported is None else positions
            if len(kept) < len(results):
                results = [results[at] for at in (kept - start).tolist()]
            if len(kept):
                run.values += by_column(self._ids[kept], results)

    def _fingerprint(self, result: Any) -> int:
        return fingerprints.checksum(result)

    def _checksum(self, results: list[Any], positions: Ints, start: int) -> Any:
        if not self._leg.verified:
            return np.zeros(len(positions), np.uint64)
        sums = (
            self._checksums.get(at) or self._fingerprint(results[at - start])
            for at in positions.tolist()
        )
        return np.fromiter(sums, np.uint64, len(positions))

    def _kept(self, positions: Ints) -> Any:
        """Which of the finished calls are wanted, or feed calls that have yet to finish."""
        leg = self._leg
        keep, rows = leg.keep, leg.by_id[positions]
        if len(positions) < leg.count and len(leg.sources):
            unfinished = np.ones(leg.count, bool)
            unfinished[rows] = False
            keep = keep.copy()
            keep[leg.sources[unfinished[leg.targets]]] = True
        return keep[rows]

    def _record(self, ran: Any, start: int, stop: int) -> None:
        job, leg = self._job, self._leg
        if self._sprints:
            self._stamps.append(time.perf_counter_ns())
            each = (self._stamps[-1] - self._stamps[-2]) // max(stop - start, 1)
            times = self._stamps[-2] + each * np.arange(stop - start + 1)
        else:
            stamps = self._stamps[start : stop + 1]
            times = np.frombuffer(stamps + stamps[-1:] * (stop + 1 - start - len(stamps)), np.int64)
        started, ended = np.zeros((2, leg.count), np.int64)
        rows = slice(start, stop) if self._sprints else leg.by_id[start:stop]
        started[rows], ended[rows] = times[:-1] * ran[start:stop], times[1:] * ran[start:stop]
        job.spend("kernel", int(times[-1] - times[0]) / 1e9)
        offset = time.time() - time.perf_counter()
        for part in leg.parts:
            nbytes = self._nbytes * part.count // max(stop, 1)
            own = part.rows
            job.record(
                part, started[own], ended[own], offset, nbytes=nbytes, replica=self._replica.number
            )
