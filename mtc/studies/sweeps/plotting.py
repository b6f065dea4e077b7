"""Draws a sweep's outputs over one or two of its parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.collections import Collection
from matplotlib.figure import Figure

from mtc.studies.sweeps import names
from mtc.studies.sweeps.errors import TableError
from mtc.studies.sweeps.matching import SEED, Matched
from mtc.studies.sweeps.writing import replacing

MAX_PANELS = 9
MAX_LINES = 6
MAX_MARKERS = 60
MAX_LABELS = 100


def check_plot_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise TableError(f"can't draw {path}: its name must end in .png, .svg or .pdf")


def choose_axes(matched: Matched, over: Sequence[str] = ()) -> list[str]:
    """The columns to draw over: those named, or else the parameters that vary."""
    frame = matched.frame
    if over:
        positions = names.assign(over, list(frame.columns), "the table")
        if absent := [name for name in over if name not in positions]:
            raise TableError(f"can't plot over '{absent[0]}': the table has no such column")
        axes = [frame.columns[at] for at in positions.values()]
    else:
        swept = [name for name in matched.headings if names.plain(name) != SEED]
        scalars = [name for name in swept if np.ndim(frame[name].iloc[0]) == 0]
        axes = [name for name in frame if name in scalars and _varies(frame[name])]
    if not 1 <= len(axes) <= 2:
        raise TableError(
            f"a plot is over one or two parameters, but {len(axes)} vary{':' * bool(axes)} "
            f"{', '.join(axes)}; choose with --over NAME"
        )
    for name in axes:
        axis = _axis(frame[name])
        if axis.dtype.kind not in "iuf" and axis.nunique() > MAX_LABELS:
            raise TableError(f"can't plot over '{name}', which has over {MAX_LABELS} labels")
    return axes


def draw(frame: pd.DataFrame, axes: Sequence[str], outputs: Sequence[str]) -> Figure:
    """A panel for each output that is numeric. Rows at the same point are averaged."""
    heights = [height for name in outputs if (height := _heights(frame[name])) is not None]
    if not heights:
        raise TableError("there is nothing to plot: no row gave a number")
    heights = heights[:MAX_PANELS]
    across = min(len(heights), 3)
    down = math.ceil(len(heights) / across)
    figure = Figure(figsize=(5.5 * across, 4.2 * down), dpi=150, layout="constrained")
    keys = [_axis(frame[name]) for name in axes]
    keys.sort(key=lambda key: key.nunique() <= MAX_LINES)  # The one with few values makes lines.
    for number, height in enumerate(heights, 1):
        panel = figure.add_subplot(down, across, number)
        means = height.groupby(keys).mean()
        label = _literal(f"mean {height.name}" if len(means) < len(height) else height.name)
        if len(keys) == 1 or keys[1].nunique() <= MAX_LINES:
            _lines(panel, means, label)
        else:
            _colours(panel, means, label)
        panel.set_xlabel(_literal(keys[0].name))
        if _is_logarithmic(keys[0]):
            panel.set_xscale("log")
    return figure


def save_plot(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft)


def _lines(panel: Axes, means: pd.Series, label: str) -> None:
    series = [(None, means)] if means.index.nlevels == 1 else list(means.groupby(level=1))
    for key, line in series:
        across = line.index.get_level_values(0)
        panel.plot(
            across,
            line.to_numpy(),
            marker="o" if len(line) <= MAX_MARKERS else None,
            markersize=4,
            linestyle="-" if across.dtype.kind in "iuf" else "",
            label=f"{key:g}" if isinstance(key, float) else f" {key}",
        )
    if means.index.nlevels > 1:
        panel.legend(title=_literal(means.index.names[1]))
    panel.set_ylabel(label)
    panel.grid(alpha=0.3)


def _colours(panel: Axes, means: pd.Series, label: str) -> None:
    colours: Collection
    across, up = (means.index.get_level_values(level) for level in (0, 1))
    if across.nunique() * up.nunique() <= 1.5 * len(means):  # A grid, perhaps with holes.
        cells = means.unstack(0)
        edges = (_edges(cells.columns), _edges(cells.index))
        colours = panel.pcolormesh(*edges, cells.to_numpy(float), rasterized=True)
        for axis, values in ((panel.xaxis, cells.columns), (panel.yaxis, cells.index)):
            if values.dtype.kind not in "iuf":
                axis.set_ticks(range(len(values)), list(values))
    else:
        size = float(np.clip(20_000 / len(means), 1, 40))
        colours = panel.scatter(across, up, c=means.to_numpy(), s=size, rasterized=True)
    panel.figure.colorbar(colours, ax=panel, label=label)
    panel.set_ylabel(_literal(up.name))
    if _is_logarithmic(up):
        panel.set_yscale("log")


def _edges(values: pd.Index) -> np.ndarray:
    """The borders of cells centred on the values, as the axis will show them."""
    if values.dtype.kind not in "iuf":
        return np.arange(len(values) + 1) - 0.5
    logarithmic = _is_logarithmic(values)
    centres = np.log(values.to_numpy(float)) if logarithmic else values.to_numpy(float)
    padded = np.pad(centres, 1, "reflect", reflect_type="odd")
    edges = (padded[:-1] + padded[1:]) / 2
    return np.exp(edges) if logarithmic else edges


def _varies(column: pd.Series) -> bool:
    return _axis(column).nunique() > 1


def _axis(column: pd.Series) -> pd.Series:
    """Numbers if it is all numbers, as a column carried through as text may be; else labels."""
    if column.dtype.kind in "iuf":
        return column
    numbers = pd.to_numeric(column.astype(str), errors="coerce")
    return numbers if numbers.notna().all() else column.map(_literal)


def _heights(column: pd.Series) -> pd.Series | None:
    """An output as a number in each row, or None. An array is represented by its mean."""
    if column.dtype.kind in "iufb":
        return column.astype(float) if column.notna().any() else None
    arrays = [np.asarray(cell) for cell in column.dropna() if isinstance(cell, np.ndarray)]
    if not arrays or any(array.dtype.kind not in "iufb" for array in arrays):
        return None
    means = column.map(lambda cell: cell.mean() if isinstance(cell, np.ndarray) else np.nan)
    return means.astype(float).rename(f"{column.name}, averaged over its elements")


def _is_logarithmic(values: pd.Series | pd.Index) -> bool:
    """Whether the values are more evenly spread on a logarithmic axis."""
    if values.dtype.kind not in "iuf":
        return False
    distinct = np.unique(values.to_numpy(float))
    if len(distinct) < 3 or distinct[0] <= 0 or distinct[-1] < 50 * distinct[0]:
        return False
    return bool(np.median(distinct) < 0.2 * distinct[-1])


def _literal(text: object) -> str:
    """Matplotlib reads what stands between dollar signs as TeX."""
    return str(text).replace("$", r"\$")
