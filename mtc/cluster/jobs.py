"""The hub's dealings with the batch system."""

from __future__ import annotations

import asyncio
import concurrent.futures
import math
import time
from collections.abc import Callable, Collection
from typing import Any

from mtc.cluster import notes
from mtc.cluster.batch import BatchSystem
from mtc.model.errors import SiteError

_TICK = 0.25
_LONGEST_WAIT = 60.0
# Time for nodes to end by themselves: Slurm takes seconds to clear up after a cancelled step.
_GRACE = 0.5


class Jobs:
    """Parsl's calls block, so they take turns on one thread, which alone touches `_ids`."""

    def __init__(self, system: BatchSystem, queued: bool, tell: Callable[[Any], None]) -> None:
        self._system = system
        self._shortest_wait = 1.0 if queued else _TICK
        self._grace = _GRACE if queued else 0.0
        self._loop = asyncio.get_running_loop()
        self._tell = lambda note: self._loop.call_soon_threadsafe(tell, note)
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "mtc-jobs")
        self._ids: dict[int, str] = {}
        self._uncancelled: list[str] = []
        self._last_submission = -math.inf
        self._closing = False

    def start(self, note: notes.StartJob) -> None:
        self._last_submission = time.monotonic()
        self._thread.submit(self._submit, note)

    def end(self, job: int) -> None:
        self._thread.submit(self._cancel, job, time.monotonic() + self._grace)

    async def watch(self, with_nodes: Callable[[], Collection[int]]) -> None:
        """Ask after the jobs that have no node, less often the longer that they wait."""
        asked = -math.inf
        while True:
            await asyncio.sleep(_TICK)
            now = time.monotonic()
            wait = min(max((now - self._last_submission) / 5, self._shortest_wait), _LONGEST_WAIT)
            if now - asked >= wait:
                asked = now
                await self._loop.run_in_executor(self._thread, self._look, set(with_nodes()))

    def cancel_all(self) -> concurrent.futures.Future[None]:
        """One that is just being submitted included."""
        self._closing = True
        return self._thread.submit(self._cancel, None, time.monotonic() + self._grace)

    async def close(self) -> list[str]:
        """Returns the jobs that could not be cancelled."""
        await asyncio.wrap_future(self.cancel_all())
        return self._uncancelled

    def _submit(self, note: notes.StartJob) -> None:
        if self._closing:
            return
        try:
            self._ids[note.job] = job_id = self._system.submit(*note)
        except SiteError as error:
            self._tell(notes.JobRejected(note.job, str(error)))
        else:
            self._tell(notes.JobAccepted(note.job, job_id))

    def _cancel(self, only: int | None, when: float) -> None:
        ids = [self._ids.pop(job) for job in list(self._ids) if only in (None, job)]
        if ids:
            time.sleep(max(when - time.monotonic(), 0))
        ids += self._uncancelled
        self._uncancelled = self._system.cancel(ids)

    def _look(self, with_nodes: set[int]) -> None:
        unseen = {job: job_id for job, job_id in self._ids.items() if job not in with_nodes}
        if not unseen or self._closing:
            return
        try:
            states = self._system.states([*unseen.values()])
        except SiteError as error:
            self._tell(notes.Remark(f"{error}. It will be asked again"))
            return
        for job, state in zip(unseen, states, strict=True):
            if state != "queued":
                self._tell(notes.JobEnded(job) if state == "ended" else notes.JobRunning(job))
