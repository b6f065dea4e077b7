"""A worker process: it owns one device, and runs the orders that its node sends."""

from __future__ import annotations

import collections
import contextlib
import gc
import importlib
import io
import json
import os
import select
import sys
import threading
import time
import traceback
from collections.abc import Generator

from mtc.devices.backend import Backend, Event
from mtc.model.messages import Order, Reply
from mtc.model.segments import spares
from mtc.node.channel import Channel
from mtc.node.context import context
from mtc.node.discovery import usable_cores
from mtc.node.executor import Executor
from mtc.node.job import Job
from mtc.node.lingering import Lingering
from mtc.node.muting import flush_output
from mtc.node.progress import READY, Progress

_SPIN_SECONDS = 0.05  # A GPU's events are polled without pause for this long.
_NAP_SECONDS = 0.0005
_REST_MILLISECONDS = 500
_WATCH_SECONDS = 0.01


class Worker:
    def __init__(self, channel: Channel, backend: Backend, progress: Progress) -> None:
        self._channel = channel
        self._backend = backend
        self._progress = progress
        self._executor = Executor(backend)
        self._waiting: collections.deque[Order] = collections.deque()
        self._active: list[tuple[Generator[Event, None, Reply], Event]] = []
        # The main thread lets go of the channel only while it is inside a job.
        self._lock = threading.Lock()
        self._job: Job | None = None
        self._busy = threading.Event()
        self._lingering, self._orders_out = Lingering(usable_cores()), 0
        self._poller = select.poll()
        self._poller.register(channel, select.POLLIN)

    def serve(self) -> None:
        if not self._backend.overlaps:
            threading.Thread(target=self._watch, daemon=True).start()
        spares.keep(self)
        spares.guarded = self._backend.reads_host_memory
        gc.freeze()  # A full collection would spend some 25 ms on the libraries' own objects.
        self._lock.acquire()
        self._progress.order = READY
        last_news = time.perf_counter()
        while True:
            if not self._waiting and not self._active:
                self._busy.clear()
                self._await_message()
                self._busy.set()
            self._receive_all()
            if self._waiting and (self._backend.overlaps or not self._active):
                self._begin(self._waiting.popleft())
                last_news = time.perf_counter()
            for entry in self._active[:]:
                if entry[1].done():
                    self._active.remove(entry)
                    self._advance(entry[0])
                    last_news = time.perf_counter()
            if self._active and time.perf_counter() - last_news > _SPIN_SECONDS:
                time.sleep(_NAP_SECONDS)

    def _await_message(self) -> None:
        self._lingering.until(lambda: self._poller.poll(0), self._orders_out)
        while True:
            self._channel.tidy()
            spares.expire()
            if self._poller.poll(_REST_MILLISECONDS):
                return
            self._executor.rest()

    def _receive_all(self) -> None:
        while order := self._channel.receive():
            self._waiting.append(order)
            self._channel.tidy()

    def _begin(self, order: Order) -> None:
        self._progress.order, self._orders_out = order.number, order.orders_out
        if order.directory:
            with contextlib.suppress(FileNotFoundError):  # Nodes need not share the folder.
                os.chdir(order.directory)
        self._job = Job(order, self._progress, self._lock)
        self._advance(self._executor.execute(self._job))

    def _advance(self, steps: Generator[Event, None, Reply]) -> None:
        self._lock.release()
        try:
            event = next(steps)
            while not self._backend.overlaps and event.done():
                event = next(steps)
        except StopIteration as end:
            flush_output()
            self._lock.acquire()
            self._job = None
            self._channel.send(end.value)
        else:
            self._lock.acquire()
            self._active.append((steps, event))

    def _watch(self) -> None:
        """While one call takes far too long, give back the work that is stuck behind it."""
        while self._busy.wait():
            time.sleep(_WATCH_SECONDS)
            if self._lock.acquire(blocking=False):
                try:
                    self._relieve()
                finally:
                    self._lock.release()

    def _relieve(self) -> None:
        if (job := self._job) is None or time.time() - job.began < (job.order.patience or 0.1):
            return
        if job.interrupt and (reply := job.interrupt()):
            self._channel.send(reply)
        self._receive_all()
        for order in [order for order in self._waiting if order.patience is not None]:
            self._waiting.remove(order)
            self._channel.send(Reply(order.number, order.device))


def main() -> None:
    setup = json.loads(sys.argv[1])
    del sys.argv[1:]
    for name, value in setup["restore"].items():  # For the programs that tasks start.
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
    context.in_worker = True
    os.register_at_fork(after_in_child=lambda: setattr(context, "forked", True))
    try:
        progress = Progress(setup["progress"])
        os.close(setup["progress"])
        channel = Channel(*setup["channel"])
        module, _, name = setup["backend"].partition(":")
        open_backend = getattr(importlib.import_module(module), name)
        backend = open_backend(progress.call_address, setup["slots"], setup["sanitize"])
        Worker(channel, backend, progress).serve()
    except EOFError:
        os._exit(0)  # The node is gone.
    except BaseException as error:
        # A bad address on a GPU surfaces in whichever call comes next, so its place means nothing.
        on_device = type(error).__name__ in ("CUDARuntimeError", "CUDADriverError")
        print(error if on_device else traceback.format_exc(), file=sys.stderr, flush=True)
        os._exit(70)
