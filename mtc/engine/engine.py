"""`mtc.Engine`, and the default engine."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import mtc
from mtc.engine import signals
from mtc.engine.loop import Loop
from mtc.engine.notices import say
from mtc.language import scope
from mtc.language.base import hint, with_options
from mtc.measure.recorder import Recorder
from mtc.model.errors import SiteError, WorkflowFailed
from mtc.model.faults import Faults
from mtc.model.generators import travels
from mtc.model.messages import Device
from mtc.model.task import Options, Verify
from mtc.node.context import context
from mtc.node.local import LocalNode
from mtc.node.pool import Pool
from mtc.scheduler.events import Settings

if TYPE_CHECKING:
    import concurrent.futures

    from mtc.measure.report import Report

_CALLBACK_SECONDS = 1.0  # How long a cancelled run waits for its flows and callbacks.

_running: list[Engine] = []
_starting = threading.RLock()
_overrides: list[tuple[dict[str, Any], list[Engine]]] = []


class Engine:
    """Runs the calls made while it is open.

    `site` is a site's name or file, "allocation", or a `distributed.Client`. `cpus` is the number
    of CPU workers; `gpus` a count or a list of indices; `slots` the streams for each GPU. `verify`
    is the default for kernels. `journal` is a file that makes the run resumable, and `trace` a
    Perfetto file to write. With `inline`, Python tasks run in this process, for a debugger. With
    `sanitize`, kernels run on the CPU under AddressSanitizer.
    """

    def __init__(
        self,
        site: Any = None,
        *,
        cpus: int | None = None,
        gpus: int | Sequence[int] | None = None,
        slots: int | None = None,
        verify: Verify | None = None,
        journal: str | os.PathLike[str] | None = None,
        faults: Faults | None = None,
        trace: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
        inline: bool = False,
        sanitize: bool = False,
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name != "self"}
        for overrides, _ in _overrides:
            arguments |= overrides
        with_options("Engine", Options(), {"verify": arguments["verify"]})
        if not isinstance(arguments["faults"], Faults | None):
            raise TypeError(f"faults must be an mtc.Faults, such as Faults(0.01), not {faults!r}")
        self._arguments = arguments
        self._pool = None if arguments["site"] is not None else self._open_pool()
        self._started: tuple[Loop, Recorder] | None = None

    def _open_pool(self) -> Pool:
        site, sanitize = self._arguments["site"], self._arguments["sanitize"]
        sizes = {name: self._arguments[name] for name in ("cpus", "gpus", "slots")}
        if site is None:
            return LocalNode(**sizes, sanitize=sanitize)
        if isinstance(site, Pool):
            return site
        if sanitize:
            raise ValueError("sanitize=True works on this machine only: leave out site=")
        from mtc.cluster import open_pool

        return open_pool(site, **sizes)

    @property
    def _loop(self) -> Loop:
        if self._started is None:
            raise RuntimeError("This engine has not been started: use `with` or engine.start().")
        return self._started[0]

    def start(self) -> Self:
        """From now on, calls go to this engine."""
        return self._start(default=False)

    def _start(self, default: bool) -> Self:
        if context.in_worker:
            raise RuntimeError(
                "A task tried to call other tasks. Only the script and functions marked @mtc.flow "
                "may do so. (If a module does it when imported, guard it with __name__.)"
            )
        if self._started is not None:
            raise RuntimeError("An engine runs once: make a new mtc.Engine().")
        arguments = self._arguments
        verify = True if arguments["verify"] is None else arguments["verify"]
        with contextlib.ExitStack() as undo:
            trace = arguments["trace"]
            recorder = Recorder(None if trace is None else Path(trace), arguments["progress"])
            journal = None
            if arguments["journal"] is not None:
                from mtc.engine.journal import Journal

                journal = Journal(Path(arguments["journal"]), verify)
                undo.callback(journal.close)
            signals.catch_terminate()  # A site may take a while to open.
            undo.callback(_release_signals)
            pool = self._pool or self._open_pool()
            undo.pop_all()
        settings = Settings(
            pool.kinds,
            verify,
            arguments["faults"],
            arguments["inline"],
            bool(journal),
            travels.runs_ended,
        )
        loop = Loop(settings, pool, recorder, journal)
        self._started = loop, recorder
        with _starting:
            _running.append(self)
            for _, started in _overrides:
                started.append(self)
            loop.start()
            scope.activate(loop.intake, default)
        if arguments["gpus"] is None and "gpu" not in pool.kinds:
            loop.notices.before_first_kernel = "mtc: no GPU is in use, so kernels run on the CPU.\n"
        if arguments["site"] is None:
            self._check_faulty_device()
        return self

    def _check_faulty_device(self) -> None:
        names = [device.name for device in self.devices]
        faults = self._arguments["faults"]
        if faults and faults.device not in (None, *names):
            self.close()
            raise SiteError(
                f"Faults: there is no device {faults.device!r}{hint(faults.device, names)}"
            )

    @property
    def devices(self) -> list[Device]:
        """The devices that have joined."""
        return [seat.device for seat in list(self._loop.scheduler.fleet.seats.values())]

    def wait(self, timeout: float | None = None) -> None:
        """Wait for every call, including those that flows and callbacks go on to make."""
        if not self._loop.wait_for_all(timeout):
            raise TimeoutError(f"Calls were still unfinished after {timeout} s")

    def close(self, cancel: bool = False) -> None:
        """Wait for every call, or cancel them, and end the workers.

        Without `cancel`, raises `WorkflowFailed` if a call failed and nothing looked at it.
        """
        if self._finish(cancel) and not cancel:
            self._raise_unobserved()

    def _finish(self, cancel: bool) -> bool:
        if self not in _running:
            return False
        loop, waited = self._loop, False
        try:
            waited = not cancel and loop.wait_for_all(None)
        finally:
            with _starting:
                scope.deactivate(loop.intake)
                if self in _running:
                    _running.remove(self)
            try:
                loop.stop(None if waited else _CALLBACK_SECONDS)
            finally:
                travels.runs_ended += 1
                _release_signals()
        return True

    def _raise_unobserved(self) -> None:
        if self._loop.error is not None:
            raise self._loop.error
        if unobserved := self._loop.scheduler.outcomes.unobserved:
            first = next(iter(unobserved.examples), None)
            raise WorkflowFailed(
                (f"{first.call} ended with {first.summary}\n" if first else "")
                + f"Failures that nothing looked at: {len(unobserved):,}. "
                "To handle them, use result(), exception() or exceptions()."
            ) from (first.peek() if first else None)

    def __enter__(self) -> Self:
        return self if self in _running else self.start()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error is None or (type(error) is SystemExit and not error.code):
            self.close()
        else:
            self._finish_after(error)

    def _finish_after(self, error: BaseException) -> None:
        """Calls outlive an error in the script, but not an interruption."""
        cancel = not isinstance(error, Exception)
        try:
            if not cancel and self in _running and not self._loop.wait_for_all(2):
                count = self._loop.scheduler.graph.unsettled
                say(
                    f"mtc: the script raised {error!r}\n{count:,} calls go on; Ctrl-C stops them.\n"
                )
        except BaseException:
            cancel = True
            raise
        finally:
            self._finish(cancel)

    def report(self) -> Report:
        """What has run so far, and where the time went."""
        self._loop.flush()
        assert self._started is not None
        return self._started[1].report()

    def executor(self) -> concurrent.futures.Executor:
        """This engine as a `concurrent.futures.Executor`."""
        return mtc.Executor(self)

    @property
    def get(self) -> Any:
        """A Dask scheduler: `dask.compute(x, scheduler=engine.get)`."""
        return mtc.DaskScheduler(self)

    def active(self) -> contextlib.AbstractContextManager[None]:
        """Send this thread's calls to this engine inside the block, where several are open."""
        if self not in _running:
            raise RuntimeError("This engine is not running: use it inside its `with` block.")
        return scope.choosing(self._loop.intake)

    def __repr__(self) -> str:
        if self._started is None:
            return "<mtc.Engine: not started>"
        state = "running" if self in _running else "closed"
        pending = self._loop.scheduler.graph.unsettled
        return f"<mtc.Engine: {state}, {len(self.devices)} devices, {pending:,} calls pending>"


def _release_signals() -> None:
    if not _running:
        signals.release_terminate()


def current_engine() -> Engine:
    """The engine that calls go to. If none is open, this starts one that ends with the script."""
    with _starting:
        intake = scope.active_intake()
        for engine in _running:
            if engine._loop.intake is intake:
                return engine
        return Engine()._start(default=True)


@contextlib.contextmanager
def overriding(**arguments: Any) -> Iterator[list[Engine]]:
    """Give every engine made inside these arguments, and close those left open at the end."""
    started: list[Engine] = []
    _overrides.append((arguments, started))
    try:
        with contextlib.ExitStack() as closing:
            try:
                yield started
            finally:
                for engine in started:
                    closing.push(engine)
    finally:
        _overrides.pop()


@atexit.register
def _finish_at_exit() -> None:
    error = getattr(sys, "last_value", None)
    interrupted = signals.terminated.is_set() or isinstance(error, KeyboardInterrupt)
    for engine in reversed(_running[:]):
        try:
            if isinstance(error, Exception) and not interrupted:
                engine._finish_after(error)
            else:
                engine.close(cancel=interrupted)
        except Exception:
            traceback.print_exc()
            signals.exit_with(1)
        except BaseException:
            interrupted = True
            say("mtc: interrupted; the calls that were left have been cancelled.\n")
            signals.exit_with(143 if signals.terminated.is_set() else 130)


def _forget_parents_engines() -> None:
    global _starting
    _starting = threading.RLock()
    if _running:
        _running.clear()
        signals.release_terminate()


os.register_at_fork(after_in_child=_forget_parents_engines)
