"""A bundle that is out on devices."""

from __future__ import annotations

from dataclasses import dataclass, field

from mtc.model.batch import Batch
from mtc.model.indexing import Array, Ints
from mtc.model.messages import Crashed, Device, Replica, Reply
from mtc.model.results import Results
from mtc.scheduler.lanes import Lane


@dataclass(eq=False, slots=True)
class Bundle:
    number: int
    lane: Lane
    cut: float
    ids: Ints
    seeds: int  # How many of its calls were ready when it was cut.
    batches: list[Batch]
    imports: Results
    imported: Ints  # The producers outside it.
    sources: Ints  # The edges inside it, as positions in `ids`, sorted by target.
    targets: Ints
    unwanted: Ints
    tries: Array | None
    checked: bool = False
    brief: bool = False  # Other orders may queue behind it.
    devices: list[Device] = field(default_factory=list)
    unplaced: list[Replica] = field(default_factory=list)
    out: int = 0  # Orders not yet answered.
    replies: list[Reply] = field(default_factory=list)
    lost: bool = False
    crash: Crashed | None = None
