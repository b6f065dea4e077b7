"""The workers of one machine."""

from __future__ import annotations

import collections
import functools
import os
import resource
import selectors
import subprocess
import sys
import time
import warnings
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mtc.model.errors import BadSetting, SiteError
from mtc.model.messages import Device, Joined, Order, PoolEvent, Reply, Unusable
from mtc.model.records import Backlog
from mtc.node import discovery
from mtc.node.process import WorkerProcess, WorkerSpec

DEFAULT_SLOTS = 8
MOST_WORKERS = 4096
MOST_SLOTS = 128
_DESCRIPTORS_PER_WORKER, _SPARE_DESCRIPTORS = 8, 64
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
        self._events: list[PoolEvent] = [Joined(spec.device) for spec in specs]
        self._failed_starts: collections.Counter[str] = collections.Counter()
        self._next_look = 0.0
        self._reaper: subprocess.Popen[bytes] | None = None

    @functools.cached_property
    def _sources(self) -> Any:
        """One descriptor stands for every worker's, so a step costs the same for hundreds."""
        return selectors.DefaultSelector()

    def _start(self, name: str) -> WorkerProcess:
        if self._reaper is None:
            self._reaper = subprocess.Popen(
                [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
            _open_nodes.add(self)
        worker = self.workers[name] = WorkerProcess(self._specs[name])
        self._tell_reaper(f"+{worker.pid}\n")
        for source in (worker.channel, *worker.pipes):
            self._sources.register(source, selectors.EVENT_READ, worker)
        return worker

    def _tell_reaper(self, line: str) -> None:
        assert self._reaper is not None and self._reaper.stdin is not None
        if self._reaper.poll() is None:
            self._reaper.stdin.write(line.encode())

    def send(self, order: Order) -> None:
        try:
            worker = self.workers.get(order.device) or self._start(order.device)
        except OSError as error:
            message = f"The worker for {order.device} can't start: {error}"
            self._events.append(Unusable(order.device, SiteError(message)))
        else:
            worker.send(order)

    def fileno(self) -> int:
        return int(self._sources.fileno())

    def patience(self) -> float | None:
        if self._events:
            return 0
        return _LOOK_SECONDS if any(worker.orders for worker in self.workers.values()) else None

    def poll(self, backlog: Callable[[], Backlog] = Backlog) -> list[PoolEvent]:
        self._listen()
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + _LOOK_SECONDS
            for name, worker in list(self.workers.items()):
                if worker.has_ended():
                    self._bury(name)
                elif worker.orders:
                    worker.enforce_timeout(now)
        events, self._events = self._events, []
        return events

    def _listen(self) -> None:
        replies: list[Reply] = []
        ready = self._sources.select(0)
        for key, _ in ready:
            if key.fileobj is key.data.channel:
                try:
                    replies += key.data.replies()
                except EOFError:
                    self._stop_listening(key.fd)
        # After the replies are in and before they are passed on, so that output comes first.
        for key, _ in self._sources.select(0) if ready else ():
            if key.fd in key.data.pipes:
                if printed := key.data.read(key.fd):
                    self._events.append(printed)
                elif key.fd not in key.data.pipes:
                    self._stop_listening(key.fd)
        self._events += replies

    def _stop_listening(self, descriptor: int) -> None:
        self._sources.unregister(descriptor)
        self._next_look = 0.0  # Its worker has most likely ended.

    def _bury(self, name: str) -> None:
        self._listen()
        worker = self.workers.pop(name)
        for source in (worker.channel, *worker.pipes):
            if source in self._sources.get_map():
                self._sources.unregister(source)
        crash = worker.bury()
        self._tell_reaper(f"-{worker.pid}\n")
        self._failed_starts[name] = (
            0 if worker.ready else self._failed_starts[name] + (not crash.killed)
        )
        if self._failed_starts[name] < _FAILED_STARTS:
            self._events.append(crash)
        else:
            message = f"The worker for {name} can't start: it {crash.cause}"
            self._events.append(Unusable(name, SiteError(message)))

    def close(self) -> None:
        for worker in self.workers.values():
            worker.kill()
        for worker in self.workers.values():
            worker.bury()
            self._tell_reaper(f"-{worker.pid}\n")
        self.workers.clear()
        self._sources.close()
        if self in _open_nodes:
            assert self._reaper is not None
            self._reaper.communicate()
            _open_nodes.discard(self)


_open_nodes: weakref.WeakSet[LocalNode] = weakref.WeakSet()


def _let_go_of_reapers() -> None:
    """A forked child that kept the pipe open would keep the parent's workers alive."""
    for node in _open_nodes:
        assert node._reaper is not None and node._reaper.stdin is not None
        node._reaper.stdin.close()
    _open_nodes.clear()


os.register_at_fork(after_in_child=_let_go_of_reapers)
