"""Runs the script's own code for the engine: flows, callbacks and warnings."""

from __future__ import annotations

import collections
import logging
import threading
from collections.abc import Callable


class ScriptThreads:
    """One job at a time, in order. A job that waits for a future lets the next one start."""

    def __init__(self, on_idle: Callable[[], None]) -> None:
        self._on_idle = on_idle
        self._jobs: collections.deque[Callable[[], object]] = collections.deque()
        self._changed = threading.Condition()
        self._here = threading.local()
        self._unfinished = 0
        self._runner: threading.Thread | None = None
        self._closed = False
        self._replace_runner()

    @property
    def idle(self) -> bool:
        return not self._unfinished

    @property
    def inside(self) -> bool:
        return hasattr(self._here, "ours")

    def submit(self, jobs: list[Callable[[], object]]) -> None:
        with self._changed:
            self._unfinished += len(jobs)
            self._jobs += jobs
            self._changed.notify_all()

    def step_aside(self) -> None:
        """The calling thread is about to wait, perhaps for a job that is queued behind it."""
        if threading.current_thread() is self._runner:
            self._replace_runner()

    def _replace_runner(self) -> None:
        self._runner = threading.Thread(target=self._run, name="mtc-script", daemon=True)
        self._runner.start()

    def _run(self) -> None:
        self._here.ours = True
        while threading.current_thread() is self._runner and self._run_one():
            if self.idle:
                self._on_idle()

    def _run_one(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            if not self._jobs:
                return False
            job = self._jobs.popleft()
        try:
            job()
        except BaseException:
            logging.getLogger("mtc").exception("A callback raised")
        del job  # It may hold futures, whose drops the engine must see before it ends.
        with self._changed:
            self._unfinished -= 1
            self._changed.notify_all()
        return True

    def close(self, timeout: float | None) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._unfinished <= self.inside, timeout)
