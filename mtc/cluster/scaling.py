"""When to submit, drain and release jobs. Events and the time go in; actions come out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from mtc.cluster.durations import format_duration
from mtc.cluster.site import Site
from mtc.model.records import Backlog

STRIKES = 3  # Rounds of jobs in a row that may come to nothing.
_PAUSE = 10.0  # After a refusal, when no job is left to wait for.


class Submit(NamedTuple):
    job: int


class Drain(NamedTuple):
    """Give the job's devices no more work."""

    job: int


class Release(NamedTuple):
    """Let go of the job's nodes, and cancel it."""

    job: int


class Trouble(NamedTuple):
    """Something that the user should hear of. `job` is the one whose log says more."""

    message: str
    job: int | None
    fatal: bool = False


Action: TypeAlias = Submit | Drain | Release | Trouble


@dataclass
class _Job:
    round: int  # Jobs that fail together count as one strike.
    since: float  # When it was last submitted, joined or busy.
    name: str = "the job"
    started: float = math.inf
    ends: float = math.inf
    nodes: set[str] = field(default_factory=set)
    joined: int = 0
    last_join: float = 0.0
    unfit: int = 0
    assembled: bool = False  # Its nodes have all come, or are no longer waited for.
    worked: bool = False  # It was given an order.
    answered: bool = False
    stateful: bool = False
    draining: bool = False


class Scaler:
    def __init__(self, site: Site) -> None:
        self.jobs: dict[int, _Job] = {}
        self._site = site
        self._numbers = itertools.count(1)
        self._actions: list[Action] = []
        self._per_node = {"cpu": site.cpus_per_node or 0, "gpu": site.gpus_per_node or 0}
        self._accepted = self._proven = False  # Whether any job was, and any node joined.
        self._round = self._strikes = 0
        self._last_straw: Trouble | None = None
        self._paused_until = -math.inf
        self._full = False  # The batch system takes no more jobs until one of ours ends.
        self._glut = False  # A job found nothing that it could do.
        self._waiting_since: float | None = None
        self._longest_order = 0.0

    @property
    def assembled(self) -> bool:
        """Whether no more nodes are on their way."""
        return all(state.assembled for state in self.jobs.values())

    def welcomes(self, job: int) -> bool:
        """Whether a node of this job may still join."""
        return job in self.jobs and not self.jobs[job].draining

    def accepted(self, job: int, job_id: str) -> None:
        self._accepted = True
        if job in self.jobs and self._site.submits:
            self.jobs[job].name = f"job {job_id}"

    def rejected(self, job: int, message: str, now: float) -> None:
        if (state := self.jobs.pop(job, None)) is None:
            return
        if self._accepted and self.jobs:
            # Probably a limit on one user's jobs, which is no reason to stop those at work.
            if not self._full:
                self._actions.append(Trouble(f"{message}\nGoing on with fewer jobs.", None))
            self._full = True
        else:
            self._paused_until = now + _PAUSE
            self._strike(state, message, None, at_once=not self._accepted)

    def running(self, job: int, now: float) -> None:
        if state := self.jobs.get(job):
            state.started = min(state.started, now)

    def ended(self, job: int) -> None:
        """The batch system no longer has the job. Nodes that still answer know better."""
        if (state := self.jobs.get(job)) and not state.nodes:
            self._lose(job, "ended before any node had joined")

    def joined(self, job: int, node: str, devices: dict[str, int], age: float, now: float) -> None:
        """`age` is how long the job has been running."""
        state = self.jobs[job]
        state.nodes.add(node)
        state.joined += 1
        state.since = state.last_join = now
        self.running(job, now)
        if self._site.walltime and not self._site.allocation:
            state.ends = min(state.ends, now + self._site.walltime - age)
        for kind, count in devices.items():
            self._per_node[kind] = max(self._per_node[kind], count)
        self._proven = True
        if self._waiting_since is not None:
            self._waiting_since = now  # See what this node can do before asking for more.

    def left(self, job: int, node: str, why: str) -> None:
        if (state := self.jobs.get(job)) is None:
            return
        state.nodes.discard(node)
        if not state.nodes:
            self._lose(job, f"lost its last node ({why})")

    def unfit(self, job: int, why: str) -> None:
        """One of the job's nodes came, but could not be used."""
        if (state := self.jobs.get(job)) is None:
            return
        state.unfit += 1
        if state.unfit >= self._site.nodes_per_job:
            self._lose(job, f"has no usable node: {why}")
        elif state.unfit == 1:
            self._actions.append(Trouble(f"a node of {state.name} can't be used: {why}", None))

    def ordered(self, job: int, stateful: bool, now: float) -> None:
        if state := self.jobs.get(job):
            state.worked = True
            state.stateful |= stateful
            state.since = now

    def answered(self, job: int, seconds: float, now: float) -> None:
        """An order came back after this long."""
        self._longest_order = max(self._longest_order, seconds, 1e-6)
        if state := self.jobs.get(job):
            if state.round == self._round:  # An older job says nothing about those that failed.
                self._strikes = 0
            state.answered = True
            state.since = now

    def step(self, backlog: Backlog, busy: Collection[int], now: float) -> list[Action]:
        """`busy` holds the jobs that have orders out."""
        if not backlog.kinds:
            self._waiting_since = None
            self._glut = False
        elif self._waiting_since is None:
            self._waiting_since = now
        for job in list(self.jobs):
            self._tend(job, job in busy, bool(backlog.kinds), now)
        self._grow(backlog, busy, now)
        if backlog.kinds:
            self._give_up()
        actions, self._actions = self._actions, []
        return actions

    def _tend(self, job: int, busy: bool, wanted: bool, now: float) -> None:
        site, state = self._site, self.jobs[job]
        if busy or (wanted and not state.joined):
            state.since = now
        self._count_nodes(job, state, now)
        if not state.joined and now - state.started > site.start_timeout:
            waited = format_duration(site.start_timeout)
            self._lose(job, f"has run for {waited} (start_timeout), but no node has joined")
        elif now >= state.ends:
            self._lose(job, "reached its walltime")
        elif state.draining:
            if not busy:
                self._lose(job, "was about to reach its walltime")
        elif now >= state.ends - self._margin():
            state.draining = True
            self._actions.append(Drain(job))
        elif now - state.since >= site.idle_timeout and self._can_spare(state, wanted):
            self._glut = wanted
            self._release(job)

    def _margin(self) -> float:
        """Time enough for a device to finish the orders that it holds."""
        enough = max(self._site.drain_seconds, 1.5 * self._longest_order)
        return min(enough, (self._site.walltime or 0) / 2)

    def _can_spare(self, state: _Job, wanted: bool) -> bool:
        kept = max(self._site.min_jobs, wanted)
        return not (self._site.allocation or state.stateful or len(self.jobs) <= kept)

    def _grow(self, backlog: Backlog, busy: Collection[int], now: float) -> None:
        site = self._site
        if self._full or now < self._paused_until or self._strikes >= STRIKES:
            return
        taking = sum(not state.draining for state in self.jobs.values())
        has_room = any(state.nodes and job not in busy for job, state in self.jobs.items())
        wanted = max(site.min_jobs, 0 if has_room else self._needed(backlog, taking, now))
        for _ in range(min(wanted - taking, site.max_jobs - len(self.jobs))):
            job = next(self._numbers)
            self.jobs[job] = _Job(self._round, now)
            self._actions.append(Submit(job))

    def _needed(self, backlog: Backlog, taking: int, now: float) -> int:
        """How many jobs the waiting calls are worth."""
        if not backlog.kinds or self._waiting_since is None:
            return 0
        if self._glut or not all(self._per_node[kind] for kind in backlog.kinds):
            return 1
        site = self._site
        width = {kind: self._per_node[kind] * site.nodes_per_job for kind in backlog.kinds}
        # Enough jobs to clear the backlog within grow_after, going by the calls measured so far.
        seconds = max(backlog.ready_seconds[kind] / width[kind] for kind in backlog.kinds)
        jobs = math.ceil(seconds / site.grow_after) if self._longest_order else 1
        # Calls that keep waiting show more than that: none is measured yet, or they trickle in.
        if self.assembled and now - self._waiting_since >= site.grow_after:
            jobs = max(jobs, 2 * taking)
        fillable = math.ceil(sum(backlog.ready.values()) / min(width.values()))
        at_work = sum(bool(state.nodes) and not state.draining for state in self.jobs.values())
        return max(min(jobs, at_work + fillable), 1)

    def _count_nodes(self, job: int, state: _Job, now: float) -> None:
        if state.assembled or not state.joined:
            return
        missing = self._site.nodes_per_job - state.joined - state.unfit
        state.assembled = missing <= 0 or now - state.last_join > self._site.node_timeout
        if state.assembled and missing > 0:
            self._actions.append(Trouble(f"{missing} of the nodes of {state.name} never came", job))

    def _release(self, job: int) -> _Job:
        self._full = False
        self._actions.append(Release(job))
        return self.jobs.pop(job)

    def _lose(self, job: int, what: str) -> None:
        state = self._release(job)
        if state.answered:
            self._strikes = min(self._strikes, STRIKES - 1)  # A job that did well earns a try.
        elif state.worked:
            advice = "Does a call need more time or memory than a job has?"
            message = f"{state.name} {what} before it had finished any call. {advice}"
            self._strike(state, message, job, at_once=False)
        elif not state.draining or self._waiting_since is not None:
            self._strike(state, f"{state.name} {what}", job, at_once=not self._proven)

    def _strike(self, state: _Job, message: str, job: int | None, at_once: bool) -> None:
        if at_once:
            self._strikes = STRIKES
            self._actions.append(Trouble(message, job, fatal=True))
            return
        if state.round == self._round:
            self._round += 1
            self._strikes += 1
        self._last_straw = Trouble(message, job)
        self._actions.append(self._last_straw)

    def _give_up(self) -> None:
        if self._last_straw and self._strikes >= STRIKES and not self.jobs:
            message, job, _ = self._last_straw
            message = f"{STRIKES} jobs in a row came to nothing. The last: {message}"
            self._actions.append(Trouble(message, job, fatal=True))
            self._last_straw = None
