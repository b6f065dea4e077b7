"""Runs a leg of kernel calls and reads its results."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np

from mtc.devices.backend import Backend, Event, Loaded, Stream, drain
from mtc.model.errors import CompileError
from mtc.model.indexing import EVERY_ROW, NO_IDS, Ints, Rows, ints, nonzero, run_of
from mtc.model.messages import Replica, Run
from mtc.model.results import keep_rows
from mtc.node.job import Job
from mtc.node.kernels.blame import accuse
from mtc.node.kernels.loading import Loader
from mtc.node.kernels.operands import Operands
from mtc.node.kernels.plan import Plan
from mtc.node.kernels.readout import Damage
from mtc.node.kernels.repeats import Repeats, Setup, outline
from mtc.node.kernels.replica import PHASES, ReplicaRun
from mtc.node.kernels.residents import SharedArrays
from mtc.node.legs import Leg
from mtc.node.progress import NO_CALL, SOME_CALL

_MOST_BYTES = 1 << 30  # For several calls. A larger bundle goes back to be split.


class KernelRunner:
    def __init__(self, backend: Backend, make_room: Callable[[], None]) -> None:
        self._backend = backend
        self._make_room = make_room
        self._shared = SharedArrays(backend)
        self.loader = Loader(backend)
        self._repeats = Repeats()
        self._offenders: set[str] = set()  # Kernels that were in a leg with damaged memory.
        self._slots = itertools.count()
        self._clock_offset = float("inf")

    def rest(self) -> None:
        """Let go of what is worth keeping only while orders keep coming."""
        self._repeats.clear()

    def let_go(self) -> None:
        self._shared.clear()
        self._repeats.clear()

    def run(self, job: Job, leg: Leg) -> Generator[Event, None, None]:
        """Yields each event that it needs done before it can go on."""
        if (started := self._start_in_free_memory(job, leg)) is None:
            return
        leg, setup, slot = started
        damage = yield from self._finish(job, setup)
        self._measure(job, leg, setup, slot)
        if damage:
            self._offenders.update(part.task.identity for part in leg.parts)
            del started, setup  # The trials need its memory.
            yield from accuse(job, leg, damage, functools.partial(self._try, job))
            return
        failed = self._fail_raised(job, leg, setup.replicas)
        for run, replica in zip(job.runs, setup.replicas, strict=False):
            self._collect(job, leg, run, replica, failed)
        self._repeats.offer(setup)

    def _finish(self, job: Job, setup: Setup) -> Generator[Event, None, list[Damage]]:
        for replica in setup.replicas:
            yield replica.marks[-1]
        job.progress.call = NO_CALL
        if damage := [found for replica in setup.replicas for found in replica.readout.damage()]:
            self.let_go()
        return damage

    def _try(self, job: Job, leg: Leg) -> Generator[Event, None, list[Damage]]:
        """Run a leg only to see what it damages."""
        started = self._start_in_free_memory(job, leg)
        return (yield from self._finish(job, started[1])) if started else []

    def _start_in_free_memory(self, job: Job, leg: Leg) -> tuple[Leg, Setup, int] | None:
        """If memory runs out, what was kept for later goes, and the leg gets another try."""
        for last_try in (False, True):
            if (planned := self._plan(job, leg)) is None:
                break
            leg = planned[0]
            if leg.count > 1 and planned[1].plan.arena_bytes > _MOST_BYTES:
                raise MemoryError
            try:
                return *planned, self._start(job, *planned)
            except MemoryError:
                self._make_room()
                if last_try:
                    raise
        return None

    @staticmethod
    def _collect(job: Job, leg: Leg, run: Run, replica: ReplicaRun, failed: Ints) -> None:
        ran: Rows = EVERY_ROW
        results = replica.packer.results(leg) if replica.packer else []
        if len(failed) or np.count_nonzero(replica.readout.ended) < leg.count:
            ended = replica.readout.ended != 0
            ended[failed] = False
            ran = run_of(nonzero(ended))
            results = keep_rows(results, np.sort(leg.ids[ran]))
        run.ids.append(leg.ids[ran])
        run.values += results
        if job.order.checked:
            run.checksums.append(replica.readout.checksums()[ran])
        if replica.flipped is not None:
            job.timing.injected += int(np.count_nonzero(replica.flipped[ran]))

    def _plan(self, job: Job, leg: Leg | None) -> tuple[Leg, Setup] | None:
        """Plan the calls that can run, and fail the others."""
        while leg is not None:
            with job.phase("compile"):
                loaded: list[Any] = self.loader.load([part.code.program for part in leg.parts])
            errors: dict[int, Exception] = {
                row: error
                for part, error in zip(leg.parts, loaded, strict=True)
                if isinstance(error, CompileError)
                for row in range(part.rows.start, part.rows.stop)
            }
            if not errors:
                with job.phase("launch"):
                    operands = Operands(leg, job.known)
                    if setup := self._set_up(job, operands, loaded):
                        return leg, setup
                errors = operands.errors
            job.fail({leg.ids.item(row): error for row, error in errors.items()})
            leg = leg.without(ints(list(errors)))
        return None

    def _set_up(self, job: Job, operands: Operands, loaded: list[Loaded]) -> Setup | None:
        """None if `operands` has errors, or gets some."""
        if operands.errors:
            return None
        key = outline(job, operands)
        if setup := self._repeats.take(key):
            setup.plan.operands.inputs.take_values(operands.inputs)
            return setup
        wary = any(part.task.identity in self._offenders for part in operands.leg.parts)
        plan = Plan(operands, loaded, wary)
        return None if operands.errors else Setup(key, plan)

    def _start(self, job: Job, leg: Leg, setup: Setup) -> int:
        """Returns the slot."""
        backend, order, plan = self._backend, job.order, setup.plan
        wanted = order.replicas if leg.verified else order.replicas[:1]
        # A grid that synchronises is sized for the whole device.
        whole = any(part.code.program.grid_sync for part in leg.parts)
        apart = len(wanted) == 2 and not whole and backend.can_split()
        slot = next(self._slots) % len(backend.streams())
        places = [_rotated(backend.streams(r.number if apart else None), slot, r) for r in wanted]
        for run, replica in zip(job.runs, wanted, strict=False):
            run.place = order.device + ("/" + "ab"[replica.number] if apart else "")

        inputs, first, uploaded = plan.operands.inputs, places[0][0], self._shared.uploaded
        try:
            with job.phase("transfer"):
                if not setup.replicas:
                    inputs.place(backend, first, self._shared, order.isolated)
                inputs.upload(backend, first)
            if not setup.replicas:
                with job.phase("launch"):
                    setup.replicas = [self._replica(job, plan, each, apart) for each in wanted]
        except MemoryError:
            drain(first)  # Uploads are under way into memory that is about to be freed.
            raise
        job.timing.bytes_in += inputs.nbytes + self._shared.uploaded - uploaded
        # Calls that others in the leg need can't be left out.
        backend.expect(leg.ids, None if len(leg.sources) else order.patience)
        ready, began = first.mark(), time.perf_counter()

        def issue(replica: ReplicaRun, streams: list[Stream]) -> Iterator[None]:
            job.progress.begin(leg.ids.item() if leg.count == 1 else SOME_CALL)
            yield from replica.issue(streams, ready, timed=replica is setup.replicas[0])

        for _ in itertools.zip_longest(*map(issue, setup.replicas, places)):
            pass
        if backend.overlaps:
            job.spend("launch", time.perf_counter() - began)
        return slot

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

    def _measure(self, job: Job, leg: Leg, setup: Setup, slot: int) -> None:
        finished, turns = time.time(), 1 if self._backend.overlaps else len(setup.replicas)
        steps = itertools.pairwise(setup.replicas[0].marks)
        for phase, (earlier, later) in zip(PHASES, steps, strict=True):
            job.spend(phase, later.since(earlier) * turns)
        for replica in setup.replicas:
            started, ended = replica.readout.started, replica.readout.ended
            # The two clocks are closest in the run that was noticed soonest after its end.
            last = ended.item(ended.argmax()) / 1e9
            self._clock_offset = min(self._clock_offset, finished - last)
            job.timing.bytes_in += replica.bytes_in
            job.timing.bytes_out += replica.bytes_out
            for part, plan in zip(leg.parts, setup.plan.parts, strict=True):
                job.record(
                    part,
                    started[part.rows],
                    ended[part.rows],
                    self._clock_offset,
                    filling=plan.filling,
                    nbytes=plan.memory,
                    slot=slot,
                    replica=replica.number,
                    launches=plan.launches,
                )

    @staticmethod
    def _fail_raised(job: Job, leg: Leg, replicas: list[ReplicaRun]) -> Ints:
        """Fail the calls that raised in every replica. Returns their rows."""
        first = replicas[0].readout.raised()
        last = first and replicas[-1].readout.raised()
        if not (rows := [row for row in first if row in last]):
            return NO_IDS
        error = functools.cache(lambda part, code: leg.parts[part].code.program.jit.error(code))
        parts = zip(rows, leg.part_of(ints(rows)).tolist(), strict=True)
        job.fail({leg.ids.item(row): error(part, first[row]) for row, part in parts})
        return ints(rows)


def _rotated(streams: Sequence[Stream], slot: int, replica: Replica) -> list[Stream]:
    first = (slot + replica.number * (len(streams) // 2)) % len(streams)
    return [*streams[first:], *streams[:first]]
