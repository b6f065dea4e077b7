"""What the engine tells the user while it runs."""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings

from mtc.engine.script_threads import ScriptThreads
from mtc.model.batch import Batch
from mtc.model.messages import Printed
from mtc.model.records import Quarantined
from mtc.scheduler.events import Instructions


def say(text: str, stream: str = "stderr") -> None:
    # A closed pipe is no reason to stop a run.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        getattr(sys, stream).write(text)
        getattr(sys, stream).flush()


class Notices:
    def __init__(self, threads: ScriptThreads) -> None:
        self._threads = threads
        self._warned: set[str] = set()
        self.before_first_kernel: str | None = None

    def warn(self, message: str, category: type[Warning] = RuntimeWarning) -> None:
        """Once for each message, and not in the engine's thread, as a filter may make it raise."""
        if message not in self._warned:
            self._warned.add(message)
            self._threads.submit([functools.partial(warnings.warn, message, category)])

    def printed(self, event: Printed) -> None:
        say(event.text, event.stream)

    def submitted(self, batches: list[Batch]) -> None:
        if self.before_first_kernel and any(batch.task.family == "kernel" for batch in batches):
            say(self.before_first_kernel)
            self.before_first_kernel = None

    def heard(self, instructions: Instructions) -> None:
        for record in instructions.records:
            if isinstance(record, Quarantined):
                self.warn(f"mtc has stopped using {record.device}: {record.reason}.")
        for name in instructions.unused:
            self.warn(
                f"The result of a call of {name} was dropped unused. An inout parameter is changed "
                f"in a copy, not in place: write `x = {name}(x)` and use that future.",
                UserWarning,
            )
