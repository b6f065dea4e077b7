"""Running totals for one label and for one device."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from mtc.model.messages import Device
from mtc.model.records import Label


@dataclass(slots=True, eq=False)
class LabelAccount:
    """The calls of one task in one stage."""

    label: Label
    number: int
    first: float = float("inf")  # Its first call, and its last outcome.
    last: float = 0.0
    family: str = ""
    unfusable: str | None = None
    stateful: bool = False
    calls: int = 0
    outcomes: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    executions: int = 0
    launches: int = 0
    running: float = 0.0  # The sum of the executions' own times.
    work: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def settled(self) -> int:
        return sum(self.outcomes.values())


@dataclass(slots=True)
class DeviceAccount:
    device: Device
    joined: float = 0.0
    left: float = float("inf")
    state: str = "ready"
    reason: str = ""  # Why it was quarantined.
    cause: str = ""  # Of its worker's last crash.
    executions: int = 0
    launches: int = 0
    active: float = 0.0  # Seconds with an order in hand.
    kernel: float = 0.0  # Of those, running tasks.
    busy: float = 0.0  # The same, weighted by the share of the device that they filled.
    bytes_in: int = 0
    bytes_out: int = 0
    injected: int = 0
    mismatches: int = 0  # In bundles that it took part in.
    outvoted: int = 0
    restarts: int = 0
