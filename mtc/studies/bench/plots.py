"""The benchmark's figure."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator, PercentFormatter

from mtc.studies.bench import raw, workflows
from mtc.studies.bench.figures import BenchResult, Point, metg

_METHODS = (raw.LAUNCHES, raw.GRAPH, raw.REPLAY, *workflows.METHODS)
_COLOURS = {method: f"C{number}" for number, method in enumerate(_METHODS)}


def draw(result: BenchResult, figure: Figure) -> None:
    painters: list[Callable[[Axes], None]] = []
    if result.costs:
        painters += [functools.partial(paint, result) for paint in (_costs, _copies)]
    if result.lengths:
        painters += [functools.partial(paint, result) for paint in (_rates, _efficiencies)]
    if result.slots:
        painters.append(functools.partial(_slots, result))
    if result.graphs:
        painters.append(functools.partial(_metg, result))
    across = min(len(painters), 2)
    down = math.ceil(len(painters) / across)
    figure.set_size_inches(6 * across, 3.8 * down)
    figure.suptitle(result.headline)
    for number, paint in enumerate(painters, 1):
        panel = figure.add_subplot(down, across, number)
        paint(panel)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
        if panel.get_legend_handles_labels()[0]:
            panel.legend(fontsize="small")


def _log_scale(panel: Axes, axis: str, unit: str) -> None:
    panel.set(**{f"{axis}scale": "log"})
    getattr(panel, f"{axis}axis").set(
        major_formatter=EngFormatter(unit), minor_locator=NullLocator()
    )


def _share_scale(panel: Axes) -> None:
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.set(title="Share of the peak", ylim=(0, max(1.05, panel.get_ylim()[1])))


def _lines(panel: Axes, curves: Mapping[str, Mapping[Any, float]]) -> None:
    for name, curve in curves.items():
        panel.plot(list(curve), list(curve.values()), "o-", label=name, color=_COLOURS.get(name))


def _by_length(curves: Mapping[str, Sequence[Point]], field: str) -> dict[str, dict[float, float]]:
    return {
        method: {point.length: getattr(point, field) for point in curve}
        for method, curve in curves.items()
    }


def _costs(result: BenchResult, panel: Axes) -> None:
    panel.barh(list(result.costs), list(result.costs.values()), color="grey")
    panel.invert_yaxis()
    _log_scale(panel, "x", "s")
    panel.set(title="Single costs")


def _copies(result: BenchResult, panel: Axes) -> None:
    copies = result.copies
    kinds = next(iter(copies.values()))
    _lines(panel, {kind: {size: size / copies[size][kind] for size in copies} for kind in kinds})
    _log_scale(panel, "x", "B")
    _log_scale(panel, "y", "B/s")
    panel.set(title="Copies", xlabel="size")


def _rates(result: BenchResult, panel: Axes) -> None:
    _lines(panel, _by_length(result.lengths, "rate"))
    _log_scale(panel, "x", "s")
    _log_scale(panel, "y", "")
    panel.set(title="Calls per second", xlabel="length of a call")


def _efficiencies(result: BenchResult, panel: Axes) -> None:
    _lines(panel, _by_length(result.lengths, "efficiency"))
    _log_scale(panel, "x", "s")
    _share_scale(panel)
    panel.set(xlabel="length of a call")


def _slots(result: BenchResult, panel: Axes) -> None:
    curves = {
        method: {count: point.efficiency for count, point in points.items()}
        for method, points in result.slots.items()
    }
    _lines(panel, curves)
    _log_scale(panel, "x", "")
    _share_scale(panel)
    panel.set(xlabel="slots", xticks=list(next(iter(curves.values()))))


def _metg(result: BenchResult, panel: Axes) -> None:
    names, methods = list(result.graphs), list(next(iter(result.graphs.values())))
    thickness = 0.8 / len(methods)
    for number, method in enumerate(methods):
        curves = [result.graphs[name][method] for name in names]
        places = [at - 0.4 + (number + 0.5) * thickness for at in range(len(names))]
        lengths = [metg(curve) or curve[-1].length for curve in curves]
        bars = panel.barh(places, lengths, thickness, label=method, color=_COLOURS[method])
        panel.bar_label(bars, ["" if metg(curve) else " or more" for curve in curves], fontsize=7)
    _log_scale(panel, "x", "s")
    panel.set_yticks(range(len(names)), names)
    panel.invert_yaxis()
    panel.set(title="METG(50%): shorter is better", xlim=(3e-7, 100 * panel.get_xlim()[1]))
