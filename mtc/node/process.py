"""One worker process, as its node sees it."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from mtc.model.messages import Crashed, Device, Order, Printed, Reply
from mtc.model.segments import anonymous_file
from mtc.node.channel import Channel
from mtc.node.progress import NO_CALL, SOME_CALL, STARTING, Progress

_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
# glibc would hand each large buffer back to the system, and fault it in again for the next bundle.
_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 28)}
_TAIL_CHARACTERS = 1500
_GPU_ALLOWANCE = 1.0  # Seconds beyond twice the timeout, for a launch of many calls.


def ending(code: int) -> str:
    """A process's return code, in words."""
    if code >= 0:
        return f"exited with code {code}"
    return f"was ended by signal {-code} ({signal.strsignal(-code)})"


@dataclass(frozen=True)
class WorkerSpec:
    device: Device
    backend: str = "mtc.devices.cpu:Cpu"
    slots: int = 1
    sanitize: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)  # For the programs it starts too.


def _launch(spec: WorkerSpec, channel: Channel, progress: int) -> subprocess.Popen[bytes]:
    own = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **_KEEP_MEMORY}
    if spec.sanitize:
        from mtc.compiler import sanitizer_environment

        own |= sanitizer_environment()
    setup = {
        "channel": channel.descriptors,
        "progress": progress,
        "backend": spec.backend,
        "slots": spec.slots,
        "sanitize": spec.sanitize,
        "restore": {name: os.environ.get(name) for name in own},
    }
    # With one hash seed, replicas list a set's items in one order.
    defaults = dict.fromkeys(_ONE_THREAD, "1") | {"PYTHONHASHSEED": "0"}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", "from mtc.node.worker import main; main()", json.dumps(setup)],
        env={**defaults, **os.environ, **spec.environment, **own},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=(*channel.descriptors, progress),
        start_new_session=True,  # Ctrl-C is the driver's to handle, and children die with it.
    )


class WorkerProcess:
    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self.orders: dict[int, Order] = {}
        self._last_seen: tuple[list[int], float] = [], 0.0
        self._timed_out = False
        self._tail = ""
        self.channel, far_end = Channel.pair()
        try:
            with contextlib.closing(far_end), anonymous_file() as words:
                self._progress = Progress(words.fileno(), create=True)
                self._process = _launch(spec, far_end, words.fileno())
        except OSError:
            self.channel.close()
            raise
        self.pid = self._process.pid
        self.pipes: dict[int, tuple[Literal["stdout", "stderr"], codecs.IncrementalDecoder]] = {}
        for name in ("stdout", "stderr"):
            descriptor = getattr(self._process, name).fileno()
            os.set_blocking(descriptor, False)
            self.pipes[descriptor] = name, codecs.getincrementaldecoder("utf-8")("replace")

    @property
    def ready(self) -> bool:
        return self._progress.order != STARTING

    def send(self, order: Order) -> None:
        self.orders[order.number] = order
        self.channel.send(order)

    def replies(self) -> Iterator[Reply]:
        """Those that have come. Raises `EOFError` after the last that ever will."""
        try:
            while reply := self.channel.receive():
                if reply.running is None:
                    self.orders.pop(reply.number, None)
                    self._tail = ""
                yield reply
        except (FileNotFoundError, PermissionError, ProcessLookupError):
            self.kill()  # It is dying, and its blobs are gone. Its orders will run again.
            raise EOFError from None
        self.channel.tidy()

    def read(self, descriptor: int) -> Printed | None:
        """What it has printed. A pipe that has ended is taken out of `pipes`."""
        stream, decoder = self.pipes[descriptor]
        try:
            data = os.read(descriptor, 1 << 20)
        except BlockingIOError:
            return None
        if not data:
            del self.pipes[descriptor]
            return None
        text = decoder.decode(data)
        if stream == "stderr":
            self._tail = (self._tail + text)[-8 * _TAIL_CHARACTERS :]
        return Printed(self.spec.device.name, stream, text)

    def enforce_timeout(self, now: float) -> None:
        state = self._progress.words.tolist()
        if state != self._last_seen[0]:
            self._last_seen = state, now
        number, call, _ = state
        limit = self.orders[number].timeout if number in self.orders else None
        if limit is None or call == NO_CALL:
            return
        allowed = 2 * limit + _GPU_ALLOWANCE if call == SOME_CALL else limit
        if now - self._last_seen[1] > allowed:
            self._timed_out = True
            self.kill()

    def kill(self) -> None:
        """End it, and the programs that it started."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def bury(self) -> Crashed:
        """Wait for its end, free what it held, and say how it ended."""
        self.kill()
        code = self._process.wait()
        for pipe in (self._process.stdout, self._process.stderr):
            assert pipe is not None
            pipe.close()
        self.channel.close()
        cause = ending(code)
        killed = -code in (signal.SIGKILL, signal.SIGTERM) and not self._timed_out
        if killed:
            cause += ", perhaps for lack of memory"
        if tail := self._tail.strip():
            # A sanitiser's report begins with what matters; a traceback ends with it.
            cause += ":\n" + (
                tail[:_TAIL_CHARACTERS] if self.spec.sanitize else tail[-_TAIL_CHARACTERS:]
            )
        # On a GPU, the fault may be in another order that was running too.
        certain = self._progress.call >= 0 and (
            self.spec.device.kind == "cpu" or len(self.orders) == 1
        )
        call = self._progress.call if certain else None
        return Crashed(
            self.spec.device.name,
            cause,
            self._progress.order,
            call,
            self._timed_out,
            killed,
            self._progress.call != NO_CALL,
        )
