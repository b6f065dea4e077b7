"""What the scheduler tells whoever measures the run. Records hold no arguments or results."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from mtc.model.messages import Crashed, Draining, Joined, Left, Timing


class Label(NamedTuple):
    task: str
    stage: str


@dataclass(slots=True)
class Submission:
    """A batch was sealed."""

    label: Label
    family: str
    count: int
    first_id: int
    submitted: float  # When its first call was made.
    sealed: float
    unfusable: str | None = None
    stateful: bool = False
    fed_by: frozenset[Label] = frozenset()  # Whose values its calls take (a sample).


@dataclass(slots=True)
class Settlement:
    """Calls got their final outcome."""

    label: Label
    outcome: Literal["committed", "restored", "failed", "cancelled"]
    count: int
    time: float


@dataclass(slots=True)
class Share:
    """The calls of one batch in a bundle."""

    label: Label
    count: int
    submitted: float
    first_id: int


@dataclass(slots=True)
class BundleRecord:
    """A bundle came back, and its votes were counted."""

    number: int
    cut: float
    returned: float
    shares: list[Share]
    timings: list[tuple[str, Timing]]  # With the device's name.
    places: tuple[str, ...]  # Where each replica ran. Two equal places: twice in one place.
    needs: frozenset[int] = frozenset()  # Bundles that made its inputs (a bounded sample).
    mismatches: int = 0  # Calls whose replicas disagreed although their inputs agreed.
    reruns: int = 0  # Executions of calls that had run before.


@dataclass(slots=True)
class Outvoted:
    device: str
    count: int


@dataclass(slots=True)
class Quarantined:
    device: str
    reason: str


@dataclass(slots=True)
class Backlog:
    """The calls that have no outcome yet."""

    unsettled: int = 0
    running: int = 0  # In bundles that are out.
    ready: dict[str, int] = field(default_factory=dict)  # By what they wait for, in words.
    ready_seconds: dict[str, float] = field(default_factory=dict)  # Their work, by device kind.
    kinds: frozenset[str] = frozenset()  # The kinds of device that ready calls need.
    orders: dict[str, int] = field(default_factory=dict)  # Orders out, by device.


Record: TypeAlias = (
    Submission
    | Settlement
    | BundleRecord
    | Outvoted
    | Quarantined
    | Joined
    | Draining
    | Left
    | Crashed
)
