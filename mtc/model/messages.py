"""What the driver and the workers say to each other.

Times are seconds on the host's `time.time()` clock.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from mtc.model.batch import Batch
from mtc.model.faults import Faults
from mtc.model.indexing import NO_IDS, Array, Ints
from mtc.model.results import Results
from mtc.model.task import Task, Verify
from mtc.model.values import Failure

Kind: TypeAlias = Literal["cpu", "gpu"]


# Stand-ins for a device, in orders that the driver carries out itself.
DRIVER = "driver"
JOURNAL = "journal"


@dataclass(frozen=True)
class Device:
    name: str  # "cpu:0", "cuda:0", or "n1/cuda:0" on a cluster.
    kind: Kind
    model: str  # Replicas are compared, and speeds shared, only among devices of one model.
    node: str = ""
    visible: str = ""  # A GPU's entry for CUDA_VISIBLE_DEVICES.
    bundle_seconds: float = 0.02  # How long a bundle should take; longer hides a slower link.
    bundle_bytes: int = 1 << 28


class Replica(NamedTuple):
    number: int  # 0 or 1.
    returns_values: bool


@dataclass(slots=True, eq=False)
class Order:
    """A bundle for one device to run."""

    number: int  # Rises with each order.
    device: str
    batches: list[Batch]
    imports: Results  # The values of producers outside the bundle.
    unwanted: Ints = field(default_factory=lambda: NO_IDS)  # Values that need not come back.
    replicas: tuple[Replica, ...] = (Replica(0, True),)
    checked: bool = False  # Whether to take checksums.
    default_verify: Verify = True  # For kernels that don't say.
    place: int = 0  # The device's number in the run, so that stuck bits differ among devices.
    tries: Array | None = None  # Earlier rounds of each call, in id order; None if all are new.
    faults: Faults | None = None
    patience: float | None = None  # After this many seconds, hand back the calls not yet started.
    timeout: float | None = None  # Stop the worker if it spends this long on one call.
    isolated: bool = False  # It holds suspects: nothing else runs on the device meanwhile.
    gpus: str | None = None  # CUDA_VISIBLE_DEVICES for a command.
    run: int = 0  # How many engines the script had closed before this one started.
    directory: str = ""  # The script's working directory, for Python code.
    upcoming: tuple[Task, ...] = ()  # New kernels to compile side by side.
    orders_out: int = 0  # On all devices, this one included.


@dataclass(slots=True)
class Run:
    """One replica's results. Calls that it doesn't mention were not run."""

    place: str  # The device's name, or with "/a" or "/b" after it, one half of a GPU.
    ids: list[Ints] = field(default_factory=list)  # Calls that ran to their end, in pieces.
    checksums: list[Array] = field(default_factory=list)  # By piece, if the order is checked.
    values: Results = field(default_factory=list)
    errors: dict[int, Failure] = field(default_factory=dict)


@dataclass(slots=True)
class TaskTiming:
    """One task's executions in one replica."""

    name: str
    stage: str
    identity: str
    calls: int
    seconds: float  # The sum of the calls' own running times, from the device's timestamps.
    busy: float  # The same, weighted by the share of the device that each call filled.
    nbytes: int  # Memory used for them.
    # A sample of the calls: ids, and start and end times moved onto the host's clock.
    ids: Ints
    starts: Array
    ends: Array
    slot: int = 0
    replica: int = 0
    launches: int = 0


@dataclass(slots=True)
class Timing:
    """Where a worker spent its time on one order."""

    received: float = 0.0
    finished: float = 0.0
    # Seconds of "compile", "transfer" (both ways), "launch" (planning, tables and issuing),
    # "kernel" and "check". Replicas that run side by side count once.
    phases: dict[str, float] = field(default_factory=dict)
    tasks: list[TaskTiming] = field(default_factory=list)
    injected: int = 0
    bytes_in: int = 0  # Copied to the device, and from it.
    bytes_out: int = 0


@dataclass(slots=True)
class Reply:
    number: int
    device: str
    runs: list[Run] = field(default_factory=list)  # One for each replica.
    timing: Timing = field(default_factory=Timing)
    running: int | None = None  # A slow call that goes on; a last reply will follow for it.
    # Memory was damaged, so no result counts. These calls look guilty; empty if none stands out.
    suspects: Ints | None = None
    too_big: bool = False  # The bundle didn't fit in the device's memory.


@dataclass(frozen=True)
class Joined:
    device: Device


@dataclass(frozen=True)
class Draining:
    """The device will finish its orders, but must get no more."""

    device: str


@dataclass(frozen=True)
class Left:
    """The device is gone through no fault of its calls, and its orders with it."""

    device: str


@dataclass(frozen=True)
class Crashed:
    """A worker died with all its orders. A new one takes its place."""

    device: str
    cause: str  # Such as "was ended by SIGSEGV".
    started: int = -1  # The last order that it began.
    call: int | None = None  # The call that it was in, if known.
    timed_out: bool = False
    killed: bool = False  # By a signal from outside, so perhaps not the call's doing.
    in_call: bool = True  # Else it was starting, compiling or planning.


@dataclass(frozen=True)
class Unusable:
    """No more work can run on this device, or on any if `device` is None."""

    device: str | None
    error: Exception


@dataclass(frozen=True)
class Printed:
    device: str
    stream: Literal["stdout", "stderr"]
    text: str


PoolEvent: TypeAlias = Reply | Joined | Draining | Left | Crashed | Unusable | Printed
