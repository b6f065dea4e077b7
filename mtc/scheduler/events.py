"""What the engine tells the scheduler besides a pool's events, and what it gets back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from mtc.model.batch import Batch
from mtc.model.faults import Faults
from mtc.model.indexing import Ints
from mtc.model.messages import Crashed, Draining, Joined, Left, Order, Reply, Unusable
from mtc.model.records import Record
from mtc.model.results import Results
from mtc.model.task import Verify
from mtc.model.values import Failure


@dataclass(frozen=True)
class Settings:
    kinds: frozenset[str]
    verify: Verify = True
    faults: Faults | None = None
    inline: bool = False  # Python tasks run in the driver.
    journal: bool = False  # Every value comes back, to be recorded.
    run: int = 0
    most_stored_bytes: int = 1 << 30  # Beyond this, producers wait for their consumers.


@dataclass(slots=True)
class Submitted:
    batches: list[Batch]
    look_up: list[bool] | None = None  # For each batch, whether to ask the journal first.


@dataclass(slots=True)
class Dropped:
    """These calls' futures are gone."""

    ids: Ints  # Rising.
    unread: Sequence[tuple[str, Ints]] = ()  # Those of `inout` calls never read, by task.


@dataclass(slots=True)
class Cancel:
    """Cancel those of these calls that are not out in a bundle."""

    ids: Ints


@dataclass(slots=True)
class Abort:
    """Nothing more will run: fail every unsettled call."""

    error: BaseException


@dataclass(slots=True)
class Evaluated:
    """The outcomes of calls from an order for the driver."""

    values: Results = field(default_factory=list)
    errors: dict[int, Failure] = field(default_factory=dict)
    commit: Commit | None = None  # Of an inline task, for the journal.


@dataclass(slots=True)
class Continued:
    """A flow returned futures. The one call in `batch` takes its place, under the same id."""

    batch: Batch


@dataclass(slots=True)
class LookedUp:
    """The journal's answer to an order. Calls that it doesn't name are asked about again."""

    order: Order
    restored: Results
    missed: Ints


Event: TypeAlias = (
    Submitted
    | Dropped
    | Cancel
    | Abort
    | Evaluated
    | Continued
    | LookedUp
    | Reply
    | Joined
    | Draining
    | Left
    | Crashed
    | Unusable
)


@dataclass(slots=True)
class Commit:
    """Values that now count, with the calls and the inputs that they came from."""

    batches: list[Batch]
    imports: Results
    values: Results


@dataclass(slots=True)
class Instructions:
    orders: list[Order] = field(default_factory=list)
    settled: list[Ints] = field(default_factory=list)
    commits: list[Commit] = field(default_factory=list)  # Only with a journal.
    records: list[Record] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)  # Tasks whose changed copies went nowhere.
