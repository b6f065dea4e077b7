"""Other nodes' times, moved onto the driver's clock."""

from __future__ import annotations

from mtc.model.messages import Timing
from mtc.model.records import BundleRecord


class Clocks:
    """A worker handles an order after it is cut and before it returns, which bounds the skew."""

    def __init__(self) -> None:
        self._shifts: dict[str, float] = {}  # Only of nodes whose clocks are seen to be off.

    def shift(self, node: str, bundle: BundleRecord, timing: Timing) -> float:
        """What to add to the times in `timing`."""
        if not node:
            return 0.0
        least, most = bundle.cut - timing.received, bundle.returned - timing.finished
        if node not in self._shifts and least <= 0 <= most:
            return 0.0
        # An order may wait long for its worker, but a reply comes straight back: start from that.
        shift = self._shifts[node] = min(max(self._shifts.get(node, most), least), most)
        return shift
