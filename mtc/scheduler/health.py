"""Each device's record in votes: how far to trust it, and when to stop using it."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable
from dataclasses import dataclass

FULL_TRUST_STEP = 200  # Spot checks begin after this many clean calls, and thin out in step.
RAREST_CHECK = 1 / 50
_WORSE_BY = 4  # A bad device is outvoted at least this many times as often as its peers,
_EVIDENCE = 15  # and chance would explain that once in e**15.


@dataclass(slots=True)
class _Record:
    judged: int = 0
    outvoted: int = 0
    in_dispute: int = 0
    clean: int = 0  # Checked calls since its last mismatch.
    owed: float = 0.0  # Calls that spot checks have yet to cover.


class Health:
    def __init__(self) -> None:
        self._records: dict[str, _Record] = collections.defaultdict(_Record)

    def judged(self, device: str, calls: int, mismatched: bool) -> None:
        record = self._records[device]
        record.judged += calls
        record.clean = 0 if mismatched else record.clean + calls

    def disputed(self, device: str, change: int) -> None:
        self._records[device].in_dispute += change

    def outvoted(self, device: str, calls: int) -> None:
        self._records[device].outvoted += calls

    def check_rate(self, device: str) -> float:
        return min(max(FULL_TRUST_STEP / max(self._records[device].clean, 1), RAREST_CHECK), 1)

    def owes_check(self, device: str) -> bool:
        return self.check_rate(device) == 1 or self._records[device].owed > 0

    def sampled(self, device: str, calls: int, checked: bool) -> None:
        self._records[device].owed += calls * (self.check_rate(device) - checked)

    def verdict(self, device: str, peers: Iterable[str]) -> str | None:
        """Why a device should be quarantined, if it should."""
        record = self._records[device]
        others = [self._records[peer] for peer in peers if peer != device]
        judged = sum(other.judged for other in others)
        if not judged:
            return None
        # Open disputes count against the peers, so that the first to be decided isn't singled out.
        lost = sum(other.outvoted + other.in_dispute for other in others)
        usual = min((lost + 1) / (judged + 2), 0.5)
        rate = min(record.outvoted / max(record.judged, 1), 1 - 1e-9)
        if rate < _WORSE_BY * usual:
            return None
        surprise = rate * math.log(rate / usual) + (1 - rate) * math.log((1 - rate) / (1 - usual))
        if record.judged * surprise < _EVIDENCE:
            return None
        return (
            f"it was outvoted in {record.outvoted:,} of {record.judged:,} executions, "
            f"and its peers in at most {lost:,} of {judged:,}"
        )
