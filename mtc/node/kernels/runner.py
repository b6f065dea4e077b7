"""Runs a leg of kernel calls and reads its results."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Generator, Sequence

import numpy as np

from mtc.devices.backend import Backend, Event, Loaded, Stream, drain
from mtc.model.errors import CompileError, DeviceFault
from mtc.model.indexing import NO_IDS, Array, ints, run_of
from mtc.model.messages import Replica
from mtc.model.results import keep_rows
from mtc.node.job import Job, Spoiled
from mtc.node.kernels.inputs import SharedArrays
from mtc.node.kernels.plan import Plan
from mtc.node.kernels.readout import Damage
from mtc.node.kernels.replica import PHASES, ReplicaRun
from mtc.node.legs import Leg, Part
from mtc.node.progress import NO_CALL, SOME_CALL

_MOST_BYTES = 1 << 30  # For several calls. A larger bundle goes back to be split.


class KernelRunner:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._shared = SharedArrays(backend)
        self._loaded: dict[str, Loaded | CompileError] = {}
        self._offenders: set[str] = set()  # Kernels that were in a leg with damaged memory.
        self._slots = itertools.count()
        self._clock_offset = float("inf")

    def run(self, job: Job, leg: Leg) -> Generator[Event, None, None]:
        """Yields each event that it needs done before it can go on."""
        plan = self._plan(job, leg)
        if plan is None:
            return
        try:
            replicas, slot, marks = self._start(job, plan)
        except MemoryError:
            self._shared.clear()
            raise
        for events in marks:
            yield events[-1]
        job.progress.call = NO_CALL
        finished = time.time()
        self._measure(job, replicas, marks[0], slot, finished)
        if damage := [found for replica in replicas for found in replica.readout.damage()]:
            self._shared.clear()
            self._offenders.update(part.task.identity for part in plan.leg.parts)
            self._accuse(job, plan.leg, damage)
            return
        failed = self._fail_raised(job, plan.leg, replicas)
        for run, replica in zip(job.runs, replicas, strict=False):
            ended = replica.readout.ended != 0
            ended[failed] = False
            ran = run_of(np.flatnonzero(ended))
            run.ids.append(ids := plan.leg.ids[ran])
            if job.order.checked:
                run.checksums.append(replica.readout.checksums()[ran])
            results = replica.packer.results() if replica.packer else []
            run.values += results if ended.all() else keep_rows(results, np.sort(ids))
            job.timing.injected += int(np.count_nonzero(replica.flipped[ran]))

    def _plan(self, job: Job, leg: Leg | None) -> Plan | None:
        """Plan the calls that can run, and fail the others."""
        while leg is not None:
            with job.phase("compile"):
                loaded = [self._load(part) for part in leg.parts]
            errors: dict[int, Exception] = {
                row: error
                for part, error in zip(leg.parts, loaded, strict=True)
                if isinstance(error, CompileError)
                for row in range(part.rows.start, part.rows.stop)
            }
            if not errors:
                with job.phase("launch"):
                    wary = any(part.task.identity in self._offenders for part in leg.parts)
                    plan = Plan(leg, job.known, loaded, wary)  # type: ignore[arg-type]
                if not (errors := plan.errors):
                    return plan
            job.fail({leg.ids.item(row): error for row, error in errors.items()})
            leg = leg.without(ints(list(errors)))
        return None

    def _load(self, part: Part) -> Loaded | CompileError:
        program = part.code.program
        if program.digest not in self._loaded:
            try:
                self._loaded[program.digest] = self._backend.load(program)
            except CompileError as error:
                self._loaded[program.digest] = error
        return self._loaded[program.digest]

    def _start(self, job: Job, plan: Plan) -> tuple[list[ReplicaRun], int, list[list[Event]]]:
        backend, order, leg = self._backend, job.order, plan.leg
        if leg.count > 1 and plan.arena_bytes > _MOST_BYTES:
            raise MemoryError
        wanted = order.replicas if leg.verified else order.replicas[:1]
        # A grid that synchronises is sized for the whole device.
        whole = any(part.code.program.grid_sync for part in leg.parts)
        apart = len(wanted) == 2 and not whole and backend.halves()
        slot = next(self._slots) % len(backend.streams())
        places = [_rotated(backend.streams(r.number if apart else None), slot, r) for r in wanted]
        for run, replica in zip(job.runs, wanted, strict=False):
            run.place = order.device + ("/" + "ab"[replica.number] if apart else "")

        inputs, first, uploaded = plan.operands.inputs, places[0][0], self._shared.uploaded
        try:
            with job.phase("transfer"):
                inputs.upload(backend, first, self._shared, order.isolated)
            with job.phase("launch"):
                replicas = [self._replica(job, plan, replica, apart) for replica in wanted]
        except MemoryError:
            drain(first)  # Uploads are under way into memory that is about to be freed.
            raise
        job.timing.bytes_in += inputs.nbytes + self._shared.uploaded - uploaded
        # Calls that others in the leg need can't be left out.
        backend.stop_after(None if len(leg.sources) else order.patience)
        ready, marks, began = first.mark(), [], time.perf_counter()
        for each, streams in zip(replicas, places, strict=True):
            job.progress.begin(leg.ids.item() if leg.count == 1 else SOME_CALL)
            marks.append(each.issue(streams, ready))
        if backend.overlaps:
            job.spend("launch", time.perf_counter() - began)
        return replicas, slot, marks

    def _replica(self, job: Job, plan: Plan, replica: Replica, apart: bool) -> ReplicaRun:
        parts = plan.leg.parts
        return ReplicaRun(
            plan,
            self._backend,
            replica.number,
            quiet=[1 if replica.number else job.tries(part.ids) for part in parts],
            flips=[job.flips(part.ids, replica.number, apart) for part in parts],
            returns_values=replica.returns_values or (job.several_legs and len(job.runs) == 1),
            stays_on_device=job.stays_on_device,
        )

    def _measure(
        self, job: Job, replicas: list[ReplicaRun], marks: list[Event], slot: int, finished: float
    ) -> None:
        steps = [later.since(earlier) for earlier, later in itertools.pairwise(marks)]
        turns = 1 if self._backend.overlaps else len(replicas)
        for phase, seconds in zip(PHASES, steps, strict=True):
            job.spend(phase, seconds * turns)
        plan = replicas[0].plan
        launches = np.bincount([index for phase in plan.phases for index, _ in phase]).tolist()
        for replica in replicas:
            started, ended = replica.readout.started, replica.readout.ended
            # The two clocks are closest in the run that was noticed soonest after its end.
            self._clock_offset = min(self._clock_offset, finished - ended.max() / 1e9)
            job.timing.bytes_in += replica.bytes_in
            job.timing.bytes_out += replica.bytes_out
            for part, count in zip(plan.parts, launches, strict=True):
                rows = part.bound.part.rows
                job.record(
                    part.bound.part,
                    started[rows],
                    ended[rows],
                    self._clock_offset,
                    filling=part.filling,
                    nbytes=part.memory(),
                    slot=slot,
                    replica=replica.number,
                    launches=count,
                )

    @staticmethod
    def _fail_raised(job: Job, leg: Leg, replicas: list[ReplicaRun]) -> Array:
        """Fail the calls that raised in every replica. Returns their rows."""
        first, last = replicas[0].readout.raised(), replicas[-1].readout.raised()
        if not (rows := [row for row in first if row in last]):
            return NO_IDS
        error = functools.cache(lambda part, code: leg.parts[part].code.program.jit.error(code))
        parts = zip(rows, leg.part_of(ints(rows)).tolist(), strict=True)
        job.fail({leg.ids.item(row): error(part, first[row]) for row, part in parts})
        return ints(rows)

    @staticmethod
    def _accuse(job: Job, leg: Leg, damage: list[Damage]) -> None:
        if job.count == 1 and (job.order.isolated or damage[0].row >= 0):
            described = leg.parts[0].batches[0].describe(leg.ids.item())
            job.fail({leg.ids.item(): DeviceFault(f"{described} {damage[0].what}")})
            return
        rows: Array = ints([row for row, _ in damage if row >= 0])
        # A write before a buffer's start damages a neighbour's guard.
        near = np.clip(np.concatenate([rows - 1, rows, rows + 1]), 0, leg.count - 1)
        raise Spoiled(np.unique(leg.ids[near]) if len(rows) else NO_IDS)


def _rotated(streams: Sequence[Stream], slot: int, replica: Replica) -> list[Stream]:
    first = (slot + replica.number * (len(streams) // 2)) % len(streams)
    return [*streams[first:], *streams[:first]]
