"""A pool whose nodes come from batch jobs that it submits and releases."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable

from mtc.cluster import notes, preflight
from mtc.cluster.durations import format_duration
from mtc.cluster.environment import job_environment
from mtc.cluster.folder import RunFolder
from mtc.cluster.notes import Charter, Demand, Frames
from mtc.cluster.pool import TICK, ClusterPool, Node, log
from mtc.cluster.scaling import Action, Drain, Release, Scaler, Submit
from mtc.cluster.site import Site
from mtc.model.messages import Crashed, Draining, Order, PoolEvent, Reply
from mtc.model.records import Backlog

_CLOSE_SECONDS = 3.0


class SitePool(ClusterPool):
    def __init__(self, site: Site, demand: Demand) -> None:
        preflight.check_program(site)
        self._site = site = preflight.fitted(site)
        host = preflight.listening_address(site)
        demand = _demand_of(site, demand)
        self.folder = RunFolder.create(site)
        super().__init__()
        self._scaler = Scaler(site)
        self._next_tick = 0.0
        self._troubled = False
        self._start_hub(Charter(site, demand, self.folder, host, self._endpoint, os.getpid()))
        if not site.submits:
            self.await_nodes()
        elif site.asks_for_gpus if demand.gpus is None else demand.gpus:
            self.kinds |= {"gpu"}

    def _start_hub(self, charter: Charter) -> None:
        with self.folder.hub_log.open("wb") as output:
            self.hub = subprocess.Popen(
                [sys.executable, "-P", "-m", "mtc.cluster.site_hub"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=job_environment(charter.site),
                start_new_session=True,  # Ctrl-C must not stop it from cancelling the jobs.
            )
        assert self.hub.stdin is not None
        with self.hub.stdin as pipe:
            pickle.dump(charter, pipe)

    def close(self) -> None:
        self.hub.terminate()
        # If the batch system is slow, the hub finishes cancelling after we have gone.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.hub.wait(_CLOSE_SECONDS)
        if self.folder.farewell.exists() and self._failure is None:
            log.warning("mtc: %s", self.folder.farewell.read_text())
        self.folder.close(keep_logs=self._site.submits or self._troubled)
        super().close()

    def _expects_no_more(self) -> bool:
        # On one machine the nodes come together, so a script may as well see them all.
        return self._site.scheduler != "local" or self._scaler.assembled

    def _tend(self, backlog: Callable[[], Backlog]) -> None:
        if (now := time.monotonic()) < self._next_tick:
            return
        self._next_tick = now + TICK
        if self.hub.poll() is not None:
            self._hub_ended()
            return
        if not self._hub_ready:
            return
        waiting = backlog()
        busy = {
            self._owners[name].job
            for name, orders in waiting.orders.items()
            if orders and name in self._owners
        }
        for action in self._scaler.step(waiting, busy, now):
            self._carry_out(action)

    def _hub_ended(self) -> None:
        self._troubled = True
        if self.folder.farewell.exists():
            self._fail(self.folder.farewell.read_text())
        else:
            self._fail(
                f"the process that talks to the nodes ended with code {self.hub.returncode}. "
                f"Its log is {self.folder.hub_log}"
            )

    def _carry_out(self, action: Action) -> None:
        if isinstance(action, Submit):
            self._tell(notes.StartJob(action.job, *self.folder.pilot(self._site, action.job)))
        elif isinstance(action, Drain):
            for node in self._nodes_of(action.job):
                self._events.extend(map(Draining, node.devices))
        elif isinstance(action, Release):
            for node in self._nodes_of(action.job):
                self._remove(node)
            self._tell(notes.EndJob(action.job))
        else:
            self._troubled = True
            more = "" if action.job is None else f"\n{self.folder.explain(action.job)}"
            if action.fatal:
                self._fail(action.message + more)
            else:
                log.warning("mtc: %s", action.message + more)

    def _nodes_of(self, job: int) -> list[Node]:
        return [node for node in self.nodes.values() if node.job == job]

    def _hear(self, note: object, frames: Frames) -> None:
        if not isinstance(note, notes.Inbound | notes.Borrowed):
            self._next_tick = 0.0
        match note:
            case notes.JobAccepted(job, job_id):
                self._scaler.accepted(job, job_id)
                if self._site.submits:
                    self._announce_job(job, job_id)
            case notes.JobRejected(job, why):
                self._scaler.rejected(job, why, time.monotonic())
            case notes.JobRunning(job):
                self._scaler.running(job, time.monotonic())
            case notes.JobEnded(job):
                self._scaler.ended(job)
            case notes.NodeUnfit(notes.NO_JOB, why):
                log.warning("mtc: %s", why)
            case notes.NodeUnfit(job, why):
                self._scaler.unfit(job, why)
            case _:
                super()._hear(note, frames)

    def _announce_job(self, job: int, job_id: str) -> None:
        nodes, walltime = self._site.nodes_per_job, format_duration(self._site.walltime or 0)
        size = f"{nodes} node{'s' * (nodes > 1)} for {walltime}"
        log.warning("mtc: submitted job %s (%s); its log is %s", job_id, size, self.folder.log(job))

    def _add(self, note: notes.NodeUp) -> None:
        if not self._scaler.welcomes(note.job):
            if note.job not in self._scaler.jobs:  # sbatch can time out, yet have queued it.
                self._tell(notes.EndJob(note.job))
            return
        if self._site.submits and not self._fits(note):
            return
        counts = collections.Counter(str(device.kind) for device in note.devices)
        self._scaler.joined(note.job, note.name, counts, note.age, time.monotonic())
        super()._add(note)

    def _fits(self, note: notes.NodeUp) -> bool:
        """Calls were promised GPUs, or not, before the first node came."""
        gpus = [device for device in note.devices if device.kind == "gpu"]
        if "gpu" in self.kinds and not gpus:
            why = f"{note.name} shows no GPU, though the job asked for some"
            self._scaler.unfit(note.job, why)
            return False
        if gpus and "gpu" not in self.kinds:
            # On a shared node, they may be another job's.
            self._remark(f"nodes have GPUs that go unused; set gpus_per_node = {len(gpus)} or 0")
            note.devices[:] = [device for device in note.devices if device not in gpus]
        return True

    def _lose(self, node: Node, why: str) -> None:
        self._troubled = True
        super()._lose(node, f"{why}; see {self.folder.log(node.job)}")
        self._scaler.left(node.job, node.name, why)

    def _ship(self, node: Node, orders: list[Order]) -> None:
        super()._ship(node, orders)
        stateful = any(batch.task.stateful for order in orders for batch in order.batches)
        self._scaler.ordered(node.job, stateful, time.monotonic())

    def _receive(self, node: Node, events: list[PoolEvent]) -> None:
        super()._receive(node, events)
        for event in events:
            if isinstance(event, Reply) and event.running is None:
                seconds = event.timing.finished - event.timing.received
                self._scaler.answered(node.job, seconds, time.monotonic())
            elif isinstance(event, Crashed):
                self._scaler.answered(node.job, 0, time.monotonic())


def _demand_of(site: Site, demand: Demand) -> Demand:
    """The engine's arguments, or else the site's."""
    return dataclasses.replace(
        demand,
        cpus=site.cpus_per_node if demand.cpus is None else demand.cpus,
        gpus=site.gpus_per_node if demand.gpus is None else demand.gpus,
    )
