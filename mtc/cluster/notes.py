"""What a pool and its hub say to each other, over a ZeroMQ socket.

A message is one pickled note, followed by the frames of a parcel if the note is about one. A link
is one stay of a node in the run.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from mtc.cluster.folder import RunFolder
from mtc.cluster.site import Site
from mtc.model.blobs import Blob
from mtc.model.messages import Device
from mtc.node.local import MOST_SLOTS, MOST_WORKERS, check_count

NO_JOB = 0  # For the workers of a user's own cluster. Jobs count from 1.

Frames: TypeAlias = list[Any]  # Objects with the buffer protocol.


@dataclass(frozen=True)
class Demand:
    """What to use of each node. None is all that it has."""

    cpus: int | None = None
    gpus: int | Sequence[int] | None = None
    slots: int | None = None

    def __post_init__(self) -> None:
        check_count("cpus", self.cpus, 1, MOST_WORKERS)
        check_count("slots", self.slots, 1, MOST_SLOTS)
        for count in self.gpus if isinstance(self.gpus, Sequence) else [self.gpus]:
            check_count("gpus", count, 0, MOST_WORKERS)


@dataclass(frozen=True)
class Charter:
    """What a hub process is started with."""

    site: Site
    demand: Demand
    folder: RunFolder
    host: str  # The address to listen at.
    endpoint: str  # The pool's socket.
    driver: int  # Its process id.


class Lent(NamedTuple):
    """Pickles as a blob that the hub maps, so that sending it to many nodes copies nothing."""

    blob: Blob

    def __reduce__(self) -> tuple[Any, ...]:
        return self.blob.lend()


class Outbound(NamedTuple):
    """A parcel for a node. The blobs' bytes follow its frames."""

    link: int
    blobs: list[Any]


class StartJob(NamedTuple):
    job: int
    opening: str
    command: str


class EndJob(NamedTuple):
    job: int


class Hello(NamedTuple):
    """The hub is ready for notes."""


class Inbound(NamedTuple):
    link: int


class Borrowed(NamedTuple):
    """The hub has mapped the oldest blobs that were lent to it."""


class NodeUp(NamedTuple):
    link: int
    name: str
    devices: list[Device]
    memory: int
    job: int
    age: float  # How long its job has been running.


class NodeDown(NamedTuple):
    link: int
    why: str


class NodeUnfit(NamedTuple):
    job: int
    why: str


class Remark(NamedTuple):
    text: str


class AllGreeted(NamedTuple):
    """Every worker that Dask has now is up or unfit."""


class JobAccepted(NamedTuple):
    job: int
    job_id: str


class JobRejected(NamedTuple):
    job: int
    why: str


class JobRunning(NamedTuple):
    job: int


class JobEnded(NamedTuple):
    job: int
