"""The workers of one machine."""

from __future__ import annotations

import collections
import itertools
import os
import resource
import selectors
import subprocess
import sys
import tempfile
import time
import warnings
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import zmq

from mtc.model.errors import BadSetting, SiteError
from mtc.model.messages import Device, Joined, Order, PoolEvent, Unusable
from mtc.model.records import Backlog
from mtc.node import channel, discovery
from mtc.node.process import WorkerProcess, WorkerSpec

DEFAULT_SLOTS = 8
MOST_WORKERS = 4096
MOST_SLOTS = 128
_DESCRIPTORS_PER_WORKER, _SPARE_DESCRIPTORS = 6, 64
_FAILED_STARTS = 3
_LOOK_SECONDS = 0.02  # Between looks for workers that have died or overrun their timeouts.


def check_count(name: str, value: Any, least: int, most: int) -> None:
    if value is not None and (isinstance(value, bool) or value not in range(least, most + 1)):
        raise BadSetting(f"{name} must be a whole number from {least} to {most}, not {value!r}")


def _chosen_gpus(gpus: int | Sequence[int] | None) -> list[discovery.FoundGpu]:
    if gpus is None:
        try:
            return discovery.find_gpus()
        except SiteError as error:
            warnings.warn(f"mtc is running on the CPU. {error}", RuntimeWarning, stacklevel=2)
            return []
    if not isinstance(gpus, Sequence):
        check_count("gpus", gpus, 0, MOST_WORKERS)
    indices = list(gpus if isinstance(gpus, Sequence) else range(gpus))
    found = discovery.find_gpus() if indices else []
    for index in indices:
        check_count("Each of gpus", index, 0, MOST_WORKERS)
        if index >= len(found):
            raise SiteError(
                f"gpus={gpus!r} asks for GPU {index}, but {len(found)} are visible. "
                "Run `mtc doctor`, check CUDA_VISIBLE_DEVICES, or pass gpus=0 to use the CPU."
            )
    return [found[index] for index in indices]


def local_workers(
    cpus: int | None, gpus: int | Sequence[int] | None, slots: int | None, node: str, sanitize: bool
) -> list[WorkerSpec]:
    check_count("cpus", cpus, 1, MOST_WORKERS)
    check_count("slots", slots, 1, MOST_SLOTS)
    prefix = f"{node}/" if node else ""
    specs = [
        WorkerSpec(
            Device(f"{prefix}cpu:{core}", "cpu", discovery.cpu_model(), node), sanitize=sanitize
        )
        for core in range(cpus or discovery.usable_cores())
    ]
    repeats: collections.Counter[int] = collections.Counter()
    for gpu in _chosen_gpus(0 if sanitize and gpus is None else gpus):
        suffix = f".{repeats[gpu.index]}" if repeats[gpu.index] else ""
        repeats[gpu.index] += 1
        device = Device(f"{prefix}cuda:{gpu.index}{suffix}", "gpu", gpu.name, node, gpu.visible)
        visible = {gpu.variable: gpu.visible}
        specs.append(
            WorkerSpec(device, "mtc.devices.gpu:Gpu", slots or DEFAULT_SLOTS, False, visible)
        )
    return specs


def _allow_descriptors(workers: int) -> None:
    """ZeroMQ aborts the whole process if it has none left to accept a worker with."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = _SPARE_DESCRIPTORS + _DESCRIPTORS_PER_WORKER * workers
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise SiteError(
            f"{workers} workers need {needed} open files, but this process may have {hard}. "
            "Raise the limit with `ulimit -n`, or pass a smaller cpus."
        )
    if soft != resource.RLIM_INFINITY and soft < 2 * needed:
        wanted = 2 * needed if hard == resource.RLIM_INFINITY else min(2 * needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class LocalNode:
    """A `Pool`. Each worker starts with its first order, and again after a crash."""

    def __init__(
        self,
        cpus: int | None = None,
        gpus: int | Sequence[int] | None = None,
        slots: int | None = None,
        name: str = "",
        *,
        sanitize: bool = False,
        workers: Sequence[WorkerSpec] | None = None,
    ) -> None:
        specs = workers or local_workers(cpus, gpus, slots, name, sanitize)
        _allow_descriptors(len(specs))
        self._specs = {spec.device.name: spec for spec in specs}
        self.kinds = frozenset(spec.device.kind for spec in specs)
        self.workers: dict[str, WorkerProcess] = {}
        self._by_identity: dict[bytes, WorkerProcess] = {}
        self._events: list[PoolEvent] = [Joined(spec.device) for spec in specs]
        self._failed_starts: collections.Counter[str] = collections.Counter()
        self._serial = itertools.count()
        self._next_look = 0.0
        self._socket: Any = None
        self._pollables: list[Any] = []

    def _open(self) -> None:
        # A socket's path may have about 100 bytes.
        parent = tempfile.gettempdir() if len(os.fsencode(tempfile.gettempdir())) < 70 else "/tmp"
        self._folder = Path(tempfile.mkdtemp(prefix="mtc-", dir=parent))
        reaper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))]
        self._reaper = subprocess.Popen(
            [*reaper, str(self._folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        _open_nodes.add(self)
        self._address = f"ipc://{self._folder}/socket"
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.sndhwm = self._socket.rcvhwm = self._socket.linger = 0
        self._socket.bind(self._address)
        # One descriptor stands for every worker's output, so a step costs the same for hundreds.
        self._pipes: Any = selectors.DefaultSelector()
        self._pollables = [self._socket, self._pipes.fileno()]

    def _tell_reaper(self, line: str) -> None:
        assert self._reaper.stdin is not None
        if self._reaper.poll() is None:
            self._reaper.stdin.write(line.encode())

    def _start(self, name: str) -> WorkerProcess:
        if self._socket is None:
            self._open()
        worker = WorkerProcess(
            self._specs[name], f"w{next(self._serial)}", self._folder, self._address
        )
        self._tell_reaper(f"+{worker.pid}\n")
        self.workers[name] = self._by_identity[worker.identity] = worker
        for pipe in worker.pipes:
            self._pipes.register(pipe, selectors.EVENT_READ, worker)
        return worker

    def send(self, order: Order) -> None:
        try:
            worker = self.workers.get(order.device) or self._start(order.device)
        except OSError as error:
            message = f"The worker for {order.device} can't start: {error}"
            self._events.append(Unusable(order.device, SiteError(message)))
            return
        frames, lent = channel.encode(order)
        worker.orders[order.number] = order, lent
        if worker.ready:
            channel.send(self._socket, [worker.identity, *frames])
        else:
            worker.unsent.append(frames)

    def pollables(self) -> Sequence[Any]:
        return self._pollables

    def patience(self) -> float | None:
        if self._events:
            return 0
        return _LOOK_SECONDS if any(worker.orders for worker in self.workers.values()) else None

    def poll(self, backlog: Callable[[], Backlog] = Backlog) -> list[PoolEvent]:
        replies: list[PoolEvent] = []
        if self._socket is not None:
            while channel.has_message(self._socket):
                replies += self._receive()
            # After the replies are in and before they are passed on, so that output comes first.
            self._read_pipes()
        self._events += replies
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + _LOOK_SECONDS
            for name, worker in list(self.workers.items()):
                if worker.has_ended():
                    self._bury(name)
                elif worker.orders:
                    worker.enforce_timeout(now)
        events, self._events = self._events, []
        return events

    def _receive(self) -> list[PoolEvent]:
        identity, header, *frames = channel.receive(self._socket)
        if (worker := self._by_identity.get(identity.bytes)) is None:
            return []
        if header.bytes == channel.READY:
            worker.ready = True
            self._failed_starts.pop(worker.spec.device.name, None)
            for unsent in worker.unsent:
                channel.send(self._socket, [worker.identity, *unsent])
            worker.unsent.clear()
            return []
        try:
            reply = channel.decode(frames)
        except (FileNotFoundError, PermissionError, ProcessLookupError):
            worker.kill()  # It is dying, and its blobs are gone. Its orders will run again.
            return []
        if header.bytes == b"+":
            channel.send(self._socket, [worker.identity, channel.RECEIVED])
        if reply.running is None:
            worker.answered(reply.number)
        return [reply]

    def _read_pipes(self) -> None:
        for key, _ in self._pipes.select(0):
            if printed := key.data.read(key.fd):
                self._events.append(printed)
            elif key.fd not in key.data.pipes:
                self._pipes.unregister(key.fd)
                self._next_look = 0.0

    def _bury(self, name: str) -> None:
        self._read_pipes()
        worker = self.workers.pop(name)
        del self._by_identity[worker.identity]
        for pipe in worker.pipes:
            self._pipes.unregister(pipe)
        crash = worker.bury()
        self._tell_reaper(f"-{worker.pid}\n")
        self._failed_starts[name] += not worker.ready and not crash.killed
        if self._failed_starts[name] < _FAILED_STARTS:
            self._events.append(crash)
        else:
            message = f"The worker for {name} can't start: it {crash.cause}"
            self._events.append(Unusable(name, SiteError(message)))

    def close(self) -> None:
        if self._socket is None:
            return
        for worker in self.workers.values():
            worker.kill()
        for worker in self.workers.values():
            worker.bury()
            self._tell_reaper(f"-{worker.pid}\n")
        self.workers.clear()
        self._by_identity.clear()
        self._pipes.close()
        self._socket.close()
        self._context.term()
        self._socket = None
        self._reaper.communicate()
        _open_nodes.discard(self)


_open_nodes: weakref.WeakSet[LocalNode] = weakref.WeakSet()


def _let_go_of_reapers() -> None:
    """A forked child that kept the pipe open would keep the parent's workers alive."""
    for node in _open_nodes:
        assert node._reaper.stdin is not None
        node._reaper.stdin.close()
    _open_nodes.clear()


os.register_at_fork(after_in_child=_let_go_of_reapers)
