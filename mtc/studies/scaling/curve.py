"""A scaling curve, its knee and what it says about the task."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from mtc.measure import units
from mtc.measure.tables import Bar, Table
from mtc.studies.results import PlottedResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Unit = Literal["multiprocessor", "core"]
Limit = Literal["memory", "arithmetic", "unknown"]

_LINEAR = 0.75  # The efficiency, on all processors, from which a curve counts as a line.
_LEVEL = 0.85  # The knee is the first point with this much of the best rate.
_FULL = 0.6


class Step(NamedTuple):
    processors: int
    rate: float  # Calls a second, counting only the time spent in the task itself.


@dataclass(repr=False)
class Scaling(PlottedResult):
    task: str
    model: str
    unit: Unit
    steps: list[Step]
    rows: int
    calls: int  # In each measurement: a sample of the rows, or the rows repeated.
    filling: float  # The share of the device that the calls kept occupied at the last step.
    crowded: bool = False  # Other programs were using the cores.

    @property
    def efficiencies(self) -> list[float]:
        """Each step's rate for one processor, as a share of the best."""
        each = [step.rate / step.processors for step in self.steps]
        return [rate / max(each) for rate in each]

    @property
    def knee(self) -> int | None:
        """The count after which more processors gain little; None if the curve is a line."""
        if self.efficiencies[-1] >= _LINEAR:
            return None
        best = max(step.rate for step in self.steps)
        return next(step.processors for step in self.steps if step.rate >= _LEVEL * best)

    @property
    def limit(self) -> Limit:
        return self._judgement()[0]

    @property
    def verdict(self) -> str:
        return self._judgement()[1]

    def _judgement(self) -> tuple[Limit, str]:
        unit, last = self.unit, self.steps[-1].processors
        share = units.percent(self.filling)
        if len(self.steps) < 2:
            return "unknown", f"No verdict: that takes at least two counts of {unit}s."
        if self.crowded:
            return "unknown", "No verdict: other programs were using the cores."
        if self.knee is None and unit == "core" and self.filling < _FULL:
            return "unknown", (
                f"No verdict: the cores were inside the task only {share} of the time, too little "
                "to compete for memory. Give each call more work."
            )
        if self.knee is None:
            return "arithmetic", (
                f"Arithmetic limits it: the rate grows in step with the {unit}s, up to {last}."
            )
        shape = (
            f"the rate levels off at {units.counted(self.knee, unit)} of {last}"
            if self.knee < last
            else f"{last} {unit}s run at {units.percent(self.efficiencies[-1])} of their speed"
        )
        if unit == "multiprocessor" and self.filling < _FULL:
            return "unknown", (
                f"No verdict: {shape}, but its launches had blocks for only {share} of the GPU. "
                "Give each call a larger grid, or less data."
            )
        return "memory", f"Memory limits it: {shape}."

    def to_dict(self) -> dict[str, Any]:
        names = ("task", "model", "unit", "rows", "calls", "filling", "knee", "limit", "verdict")
        steps = [
            {**step._asdict(), "efficiency": efficiency}
            for step, efficiency in zip(self.steps, self.efficiencies, strict=True)
        ]
        return {name: getattr(self, name) for name in names} | {"steps": steps}

    def sections(self) -> list[str | Table]:
        best = max(step.rate for step in self.steps)
        rows: list[list[str | Bar]] = [
            [
                str(step.processors),
                units.rate(step.rate),
                Bar({"kernel": step.rate / best}),
                f"{step.rate / self.steps[0].rate:.2f}",
                units.percent(efficiency),
                "knee" if step.processors == self.knee else "",
            ]
            for step, efficiency in zip(self.steps, self.efficiencies, strict=True)
        ]
        headers = [f"{self.unit.capitalize()}s", "Calls", "", "Speed-up", "Efficiency", ""]
        calls, table = units.counted(self.calls, "call"), units.counted(self.rows, "row")
        headline = f"{self.task} on {self.model}: {calls} at each step, from {table}"
        return [headline, Table(headers, rows, words=()), self.verdict]

    def draw(self, figure: Figure) -> None:
        from matplotlib.ticker import EngFormatter

        counts, rates = zip(*self.steps, strict=True)
        slope = max(step.rate / step.processors for step in self.steps)
        panel = figure.add_subplot()
        panel.plot([0, counts[-1]], [0, slope * counts[-1]], "--", color="grey", label="linear")
        panel.plot(counts, rates, "o-", label="measured")
        if self.knee is not None:
            panel.axvline(self.knee, color="C3", linestyle=":", label="knee")
        panel.yaxis.set_major_formatter(EngFormatter())
        panel.set(xlabel=f"{self.unit}s", ylabel="calls per second", xticks=counts)
        panel.set(xlim=(0, None), ylim=(0, 1.3 * max(rates)))
        panel.set_title(f"{self.task} on {self.model} (limit: {self.limit})", parse_math=False)
        panel.grid(alpha=0.25)
        panel.legend(loc="lower right")
