"""A node, hosted by a Dask worker."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import os
import pickle
import queue
import selectors
import socket
import sys
import threading
import time
import traceback
from typing import Any

from distributed import WorkerPlugin
from distributed.protocol import to_serialize
from distributed.system import MEMORY_LIMIT

from mtc.cluster.notes import NO_JOB, Frames
from mtc.cluster.parcels import Unpacker, pack_events
from mtc.cluster.placement import Facts, versions
from mtc.model.errors import Error, SiteError
from mtc.model.messages import Crashed, Joined, PoolEvent, Reply
from mtc.model.segments import spares
from mtc.node.discovery import find_gpus
from mtc.node.local import LocalNode

_INLINE_BYTES = 1 << 16
_DYING_SECONDS = 0.25
_IDLE_SECONDS = 1.0


def for_dask(parcels: list[Frames]) -> list[Frames]:
    """Small frames go inside Dask's message; large ones beside it, uncopied."""
    return [
        [bytes(f) if len(f) < _INLINE_BYTES else to_serialize(memoryview(f)) for f in frames]
        for frames in parcels
    ]


async def install(operation: str, lease: float, dask_worker: Any) -> tuple[Any, ...]:
    """Make a worker answer to `operation`, until nothing has come for `lease` seconds."""
    host = Host(dask_worker, operation, lease)
    await dask_worker.plugin_add(plugin=host, name=operation)
    job, age = NO_JOB, 0.0
    if pilot := getattr(dask_worker, "pilot", None):
        job, age = pilot.adopt(host)
    name = socket.gethostname().split(".")[0]
    facts = Facts(
        versions=versions(),
        host=socket.gethostname(),
        name=os.environ.get("SLURMD_NODENAME", name),
        cores=dask_worker.state.nthreads,
        memory=dask_worker.memory_manager.memory_limit or MEMORY_LIMIT,
        owns_first_gpu="dask_cuda" in sys.modules,
        job=job,
        age=age,
    )
    return tuple(facts)


class Host(WorkerPlugin):
    """Lives on the worker's event loop, and answers the hub."""

    def __init__(self, worker: Any, operation: str, lease: float) -> None:
        self.closed: asyncio.Future[str] = asyncio.Future()  # Why.
        self._worker = worker
        self._operation = operation
        self._loop = asyncio.get_running_loop()
        self._runner: _Runner | None = None
        self._outbox: list[Frames] = []
        self._closing = False
        self._news = asyncio.Event()
        self._heard = time.monotonic()
        self._watchdog = asyncio.create_task(self._expire(lease))
        worker.handlers[operation] = self._answer

    async def _answer(self, verb: str, **arguments: Any) -> dict[str, Any]:
        self._heard = time.monotonic()
        result = None
        if not self.closed.done():
            result = await getattr(self, f"_on_{verb}")(**arguments)
        return {"closed": self.closed.result()} if self.closed.done() else {"result": result}

    async def _on_start(self, options: bytes) -> bytes | None:
        self._runner = _Runner(pickle.loads(options), self)
        self._runner.start()
        await asyncio.wait(
            [asyncio.wrap_future(self._runner.devices), self.closed],
            return_when=asyncio.FIRST_COMPLETED,
        )
        return None if self.closed.done() else pickle.dumps(self._runner.devices.result())

    async def _on_send(self, parcels: list[Frames]) -> None:
        assert self._runner
        self._runner.post(parcels)

    async def _on_receive(self) -> list[Frames]:
        await self._news.wait()
        self._news.clear()
        parcels, self._outbox = self._outbox, []
        return for_dask(parcels)

    async def _on_ping(self, ahead: float) -> float:
        if self._runner:
            self._runner.ahead = ahead
        return time.time()

    async def _on_close(self) -> None:
        await self.close("the driver let it go")

    def deliver(self, frames: Frames) -> None:
        """For any thread."""
        self._loop.call_soon_threadsafe(self._enqueue, frames)

    def fail(self, why: str) -> None:
        """For any thread."""
        self._loop.call_soon_threadsafe(lambda: self._loop.create_task(self.close(why)))

    def _enqueue(self, frames: Frames) -> None:
        if not self._closing:  # Or else it may tell of workers that the job's end has killed.
            self._outbox.append(frames)
            self._news.set()

    async def _expire(self, lease: float) -> None:
        while not self.closed.done() and (left := self._heard + lease - time.monotonic()) > 0:
            await asyncio.wait([self.closed], timeout=left)
        await self.close(f"it heard nothing from the driver for {lease:g} s")
        await asyncio.sleep(1)  # Calls that are on their way should learn why.
        del self._worker.handlers[self._operation]
        self._worker.plugins.pop(self._operation, None)

    async def teardown(self, worker: Any) -> None:
        await self.close("its Dask worker closed")

    async def close(self, why: str) -> None:
        self._closing = True
        if self._runner:
            self._runner.post(None)
            await asyncio.shield(asyncio.wrap_future(self._runner.ended))
        if not self.closed.done():
            self.closed.set_result(why)
        self._outbox.clear()
        self._news.set()


class _Runner(threading.Thread):
    """The one thread that drives the node."""

    def __init__(self, options: dict[str, Any], host: Host) -> None:
        super().__init__(name="mtc-node", daemon=True)
        self.devices: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self.ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.ahead = 0.0  # This machine's clock, less the driver's.
        self._options = options
        self._host = host
        self._inbox: queue.SimpleQueue[list[Frames] | None] = queue.SimpleQueue()
        self._bell, self._button = socket.socketpair()
        self._button.setblocking(False)

    def post(self, parcels: list[Frames] | None) -> None:
        """None ends the node."""
        self._inbox.put(parcels)
        with contextlib.suppress(OSError):  # It is ringing already, or the node has ended.
            self._button.send(b"!")

    def run(self) -> None:
        unpacker = Unpacker()
        spares.keep(self)
        try:
            remark = self._leave_out_broken_gpus()
            with contextlib.closing(LocalNode(**self._options)) as node:
                devices = [event.device for event in node.poll() if isinstance(event, Joined)]
                self.devices.set_result((devices, remark))
                self._serve(node, unpacker)
        except Error as error:
            self._host.fail(str(error))
        except Exception:
            self._host.fail(traceback.format_exc())
        finally:
            spares.stop_keeping(self)
            unpacker.copies.remove()
            self._bell.close()
            self._button.close()
            self.ended.set_result(None)

    def _leave_out_broken_gpus(self) -> str | None:
        """The node would warn of them itself, but only in the job's log."""
        try:
            if self._options["gpus"] is None:
                find_gpus()
        except SiteError as error:
            self._options["gpus"] = 0
            return f"a node's GPUs can't be used. {error}"
        return None

    def _serve(self, node: LocalNode, unpacker: Unpacker) -> None:
        sources = selectors.DefaultSelector()
        for source in (self._bell, node):
            sources.register(source, selectors.EVENT_READ)
        while True:
            patience = node.patience()
            seconds = _IDLE_SECONDS if patience is None else patience
            readable = sources.select(seconds)
            spares.expire()
            if any(key.fileobj is self._bell for key, _ in readable):
                self._bell.recv(4096)
            while not self._inbox.empty():
                if (parcels := self._inbox.get()) is None:
                    return
                self._start_orders(node, unpacker, parcels)
                del parcels  # They may be large, and the wait for the next may be long.
            self._report(node.poll())

    @staticmethod
    def _start_orders(node: LocalNode, unpacker: Unpacker, parcels: list[Frames]) -> None:
        for frames in parcels:
            for order in unpacker.unpack(frames):
                node.send(order)

    def _report(self, events: list[PoolEvent]) -> None:
        if not events:
            return
        if any(map(_tells_of_a_signal, events)):
            # If the job is being ended, this process is next, and no call should take the blame.
            time.sleep(_DYING_SECONDS)
        if self.ahead:
            for event in events:
                if isinstance(event, Reply):
                    _set_back(event, self.ahead)
        self._host.deliver(pack_events(events))


def _tells_of_a_signal(event: PoolEvent) -> bool:
    if isinstance(event, Reply):
        return any("SIGTERM" in e.summary for run in event.runs for e in run.errors.values())
    return isinstance(event, Crashed) and event.killed


def _set_back(reply: Reply, seconds: float) -> None:
    timing = reply.timing
    timing.received -= seconds
    timing.finished -= seconds
    for task in timing.tasks:
        task.starts = task.starts - seconds
        task.ends = task.ends - seconds
