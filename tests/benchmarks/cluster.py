"""Two nodes on this machine, and the real scheduler against many simulated GPUs."""

import collections
import heapq
import itertools
import time

import numpy as np

import mtc
from mtc.cluster.parcels import Packer, pack_events, unpack_events
from mtc.cluster.pool import bundle_seconds
from mtc.cluster.sources import Sources
from mtc.measure.recorder import Recorder
from mtc.model.arrays import Arrays
from mtc.model.batch import Batch, Column
from mtc.model.messages import Device, Joined, Reply, Run, TaskTiming, Timing
from mtc.model.task import Task
from mtc.model.values import Outputs
from mtc.scheduler.events import Settings, Submitted
from mtc.scheduler.scheduler import Scheduler
from tests.benchmarks import peers, variants
from tests.benchmarks.harness import Row, agree, rate, timed
from tests.benchmarks.workloads import TINY, tiny

CALL_SECONDS = 1e-3  # Of a whole GPU.
WORK_SECONDS = 20  # For each GPU, both replicas together.
LINK_SECONDS = 2e-3  # Each way, through the hub.
GPUS_A_NODE = 4
BUSY_TARGET = 90


def add_up(start, count):
    return sum(range(start, start + count))


def two_nodes():
    return mtc.Engine("local", cpus=1, gpus=0, progress=False)


def kernel_row(calls=200_000, dask_calls=2000):
    kernel = mtc.kernel(TINY, block=1, out={"y": ()})
    with two_nodes() as engine:
        ours, values = rate(calls, lambda: mtc.gather([kernel(x) for x in range(calls)]).result())
    assert engine.report().executions >= 2 * engine.report().tasks
    with peers.dask_client() as client:

        def with_dask():
            return client.gather([client.submit(tiny, x, pure=False) for x in range(dask_calls)])

        theirs, expected = rate(dask_calls, with_dask)
    agree(values, expected)
    work = "Tiny kernels over two nodes, a future per call, verified"
    return Row(work, ours, "calls/s", "Dask, unverified", theirs, at_least=50)


def map_row(calls=60_000):
    # A fixed amount of work: a call that watched the clock would hide the time taken from it.
    seconds, _ = timed(lambda: add_up(1000, 100_000), repeats=21)
    task = mtc.task(add_up).partial(count=round(100_000 * 100e-6 / seconds))

    def speed(engine):
        with engine:
            return rate(calls, lambda: task.map(start=range(calls)).result())

    theirs, expected = speed(mtc.Engine(cpus=2, gpus=0, progress=False))
    ours, values = speed(two_nodes())
    assert values == expected
    return Row("A map of 100 µs calls over two nodes", ours, "calls/s", "one machine", theirs, 0.85)


def start_row():
    def one_call(engine):
        with engine:
            return mtc.task(abs)(-1).result()

    theirs, _ = timed(lambda: one_call(mtc.Engine(cpus=2, gpus=0, progress=False)))
    ours, _ = timed(lambda: one_call(two_nodes()))
    return Row("Starting two nodes, one call, and closing", ours, "s", "one machine", theirs)


def corner_rows():
    plain = variants.speeds(mtc.Engine(cpus=2, gpus=0, progress=False))
    return variants.compared("over two nodes", variants.speeds(two_nodes()), "one machine", plain)


class Simulation:
    """A map of verified calls, on a virtual clock.

    The driver's part is real: scheduling, votes, packing, unpacking and recording. The clock goes
    on by the processor time that they take. The GPUs, the network and the hub are imagined.
    """

    def __init__(self, gpus):
        self.now = self.driver_seconds = 0.0
        self.gpus = gpus
        self.scheduler = Scheduler(Settings(frozenset({"gpu"})))
        self.recorder = Recorder(None, False, lambda: self.now)
        self.packers = collections.defaultdict(lambda: Packer(1 << 30, Sources()))
        self.free_at = collections.defaultdict(float)
        self.arrivals = []

    def run(self):
        """The percentage of the GPUs' time that went on calls, from submission to the last vote."""
        calls = round(self.gpus * WORK_SECONDS / CALL_SECONDS / 2)
        task = Task("call", "kernel", "call", "call", b"code" * 1000)
        batch = Batch(task, np.arange(calls), (Column(range(calls)),))
        self._step([*map(Joined, self._devices()), Submitted([batch])], [])
        while self.arrivals:
            self.now = max(self.now, self.arrivals[0][0])
            parcels = []
            while self.arrivals and self.arrivals[0][0] <= self.now and len(parcels) < 256:
                parcels.append(heapq.heappop(self.arrivals)[2])
            self._step([], parcels)
        self.recorder.close()
        assert not self.scheduler.graph.unsettled
        return 100 * 2 * calls * CALL_SECONDS / (self.gpus * self.now)

    def _devices(self):
        seconds = bundle_seconds(self.gpus)
        for node, gpu in itertools.product(range(self.gpus // GPUS_A_NODE), range(GPUS_A_NODE)):
            yield Device(f"n{node}/cuda:{gpu}", "gpu", "A100", f"n{node}", bundle_seconds=seconds)

    def _step(self, events, parcels):
        began = time.thread_time()
        events += [event for parcel in parcels for event in unpack_events(parcel)]
        instructions = self.scheduler.step(events, self.now)
        self.recorder.record(instructions.records)
        by_node = collections.defaultdict(list)
        for order in instructions.orders:
            by_node[order.device.partition("/")[0]].append(order)
        for node, orders in by_node.items():
            self.packers[node].pack(orders)
        spent = time.thread_time() - began
        self.now += spent
        self.driver_seconds += spent
        for order in instructions.orders:
            self._execute(order)

    def _execute(self, order):
        (batch,), (replica,) = order.batches, order.replicas
        ids, seconds = batch.ids, len(batch) * CALL_SECONDS
        start = max(self.now + LINK_SECONDS, self.free_at[order.device])
        end = self.free_at[order.device] = start + seconds
        outputs = Outputs(("y",), (Arrays.of_rows(ids.astype(np.float32)),))
        values = [(ids, outputs)] if replica.returns_values else []
        sample = ids[:: len(ids) // 64 + 1]
        starts = np.linspace(start, end - CALL_SECONDS, len(sample))
        spent = len(ids), seconds, seconds, 16 * len(ids), sample, starts, starts + CALL_SECONDS
        tasks = [TaskTiming("call", "", "call", *spent, replica=replica.number, launches=1)]
        run = Run(order.device, [ids], [ids.astype(np.uint64)], values)
        reply = Reply(
            order.number, order.device, [run], Timing(start, end, {"kernel": seconds}, tasks)
        )
        heapq.heappush(self.arrivals, (end + LINK_SECONDS, order.number, pack_events([reply])))


def simulated_rows(sizes=(1024, 2048, 4096, 8192)):
    """Doubles the cluster until the driver can no longer keep it busy."""
    for gpus in sizes:
        simulation = Simulation(gpus)
        busy = simulation.run()
        driver = 100 * simulation.driver_seconds / simulation.now
        work = (
            f"Simulated: {gpus:,} GPUs, {WORK_SECONDS} s of 1 ms calls (driver {driver:.0f}% busy)"
        )
        yield Row(work, busy, "% busy", at_least=BUSY_TARGET if gpus == sizes[0] else None)
        if busy < BUSY_TARGET:
            yield Row("Simulated: the driver has become the limit at", gpus, "GPUs")
            return


def rows():
    yield kernel_row()
    yield map_row()
    yield start_row()
    yield from corner_rows()
    yield from simulated_rows()
