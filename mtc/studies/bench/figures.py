"""What the benchmark found."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from mtc.measure import units
from mtc.measure.tables import Table
from mtc.model.messages import Kind
from mtc.studies.hardware import ENOUGH_IDLE
from mtc.studies.results import PlottedResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PARTS = ("costs", "lengths", "slots", "graphs")


class Point(NamedTuple):
    length: float  # Of one call alone on the device.
    calls: int
    rate: float  # Calls a second.
    efficiency: float  # The least time that the device needs for the graph, over the time taken.


def metg(curve: Sequence[Point]) -> float | None:
    """The length at which a rising curve first reaches 50%; None if it never does."""
    at = next((at for at, point in enumerate(curve) if point.efficiency >= 0.5), None)
    if not at:
        return None if at is None else curve[0].length
    below, above = curve[at - 1 : at + 1]
    # While overhead dominates, efficiency is proportional to length: a line on log scales.
    part = math.log(0.5 / below.efficiency) / math.log(above.efficiency / below.efficiency)
    return below.length * (above.length / below.length) ** part


@dataclass(repr=False)
class BenchResult(PlottedResult):
    kind: Kind
    model: str
    processors: int  # Multiprocessors, or cores.
    idle_cores: float  # The fewest that were seen between measurements.
    width: int = 0  # Of the graphs' levels.
    costs: dict[str, float] = field(default_factory=dict)
    copies: dict[int, dict[str, float]] = field(default_factory=dict)  # By bytes, and by kind.
    lengths: dict[str, list[Point]] = field(default_factory=dict)  # By method.
    slots: dict[str, dict[int, Point]] = field(default_factory=dict)  # By method, and by count.
    graphs: dict[str, dict[str, list[Point]]] = field(default_factory=dict)  # Then by method.

    @property
    def headline(self) -> str:
        unit = "multiprocessor" if self.kind == "gpu" else "core"
        return f"{self.model}, {units.counted(self.processors, unit)}"

    def to_dict(self) -> dict[str, Any]:
        def plain(curve: Sequence[Point]) -> list[dict[str, Any]]:
            return [point._asdict() for point in curve]

        return {
            "device": {"kind": self.kind, "model": self.model, "processors": self.processors},
            "idle_cores": self.idle_cores,
            "width": self.width,
            "costs": dict(self.costs),
            "copies": [{"bytes": size, "seconds": dict(by)} for size, by in self.copies.items()],
            "lengths": {method: plain(curve) for method, curve in self.lengths.items()},
            "slots": {
                method: [{"slots": count, **point._asdict()} for count, point in points.items()]
                for method, points in self.slots.items()
            },
            "graphs": {
                name: {
                    method: {"metg": metg(curve), "points": plain(curve)}
                    for method, curve in curves.items()
                }
                for name, curves in self.graphs.items()
            },
        }

    def sections(self) -> list[str | Table]:
        sections: list[str | Table] = [self.headline]
        # On a GPU, the script and the worker each need a core.
        if self.idle_cores < ENOUGH_IDLE * (2 if self.kind == "gpu" else self.processors):
            sections.append(
                f"Other programs left {self.idle_cores:.1f} cores idle, which skews these figures."
            )
        if self.costs:
            costs = {name: {"Time": seconds} for name, seconds in self.costs.items()}
            sections.append(_table("Operation", costs, units.duration))
            copies = {
                _binary(size): {kind: (size, seconds) for kind, seconds in by_kind.items()}
                for size, by_kind in self.copies.items()
            }
            sections.append(_table("Copy", copies, _copy_cell))
        if self.lengths:
            by_length = {
                method: {units.duration(point.length): point for point in curve}
                for method, curve in self.lengths.items()
            }
            sections.append("Independent calls: their rate, and its share of the device's peak")
            sections.append(_table("Length", _transposed(by_length), _point_cell))
        if self.slots:
            by_count = _transposed(self.slots)
            some = next(point for points in by_count.values() for point in points.values())
            unit = "streams" if self.kind == "gpu" else "threads or workers"
            sections.append(f"Calls of {units.duration(some.length)}, by the {unit} they may use")
            sections.append(_table("Slots", by_count, _point_cell))
        if self.graphs:
            sections.append(
                f"METG(50%): the shortest call that reaches half the peak, {self.width} to a level"
            )
            sections.append(_table("Graph", self.graphs, _metg_cell))
        return sections

    def draw(self, figure: Figure) -> None:
        from mtc.studies.bench.plots import draw

        draw(self, figure)


def _transposed(cells: Mapping[Any, Mapping[Any, Any]]) -> dict[Any, dict[Any, Any]]:
    keys = next(iter(cells.values()))
    return {key: {column: cells[column][key] for column in cells} for key in keys}


def _table(corner: str, rows: Mapping[Any, Mapping[str, Any]], show: Callable[[Any], str]) -> Table:
    headers = [corner, *next(iter(rows.values()))]
    return Table(headers, [[str(name), *map(show, row.values())] for name, row in rows.items()])


def _binary(nbytes: int) -> str:
    return f"{nbytes >> 20} MiB" if nbytes >> 20 else f"{nbytes >> 10} KiB"


def _copy_cell(copy: tuple[int, float]) -> str:
    nbytes, seconds = copy
    return f"{units.duration(seconds)} {units.size(nbytes / seconds):>8}/s"


def _point_cell(point: Point) -> str:
    return f"{units.rate(point.rate)} {units.percent(point.efficiency):>4}"


def _metg_cell(curve: Sequence[Point]) -> str:
    length = metg(curve)
    if length is None:
        return f"over {units.duration(curve[-1].length)}"
    return "under " * (len(curve) == 1) + units.duration(length)
