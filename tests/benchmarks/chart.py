"""Draws the rows that compare mtc with its peers."""

import collections

from matplotlib.figure import Figure

from tests.benchmarks.harness import number

COLOURS = {
    "mtc": "#2a78d6",
    "ProcessPoolExecutor.submit": "#6b7280",
    "Parsl": "#9ca3af",
    "Dask": "#c7cbd1",
}


def draw(rows, path):
    rates = collections.defaultdict(dict)
    for row in rows:
        if row.baseline in COLOURS:
            rates[row.work] |= {"mtc": row.figure, row.baseline: row.baseline_figure}
    rates = {work: by_engine for work, by_engine in rates.items() if len(by_engine) == len(COLOURS)}
    figure = Figure(figsize=(8, 1.25 * len(rates)), layout="constrained")
    most = max(by_engine["mtc"] for by_engine in rates.values())
    for axes, (work, by_engine) in zip(figure.subplots(len(rates)), rates.items(), strict=True):
        bars = axes.barh(
            list(COLOURS), [by_engine[name] for name in COLOURS], color=COLOURS.values()
        )
        axes.bar_label(bars, [f"{number(by_engine[name])} calls/s" for name in COLOURS], padding=4)
        axes.set(xlim=(0, 1.25 * most), xticks=[], frame_on=False)
        axes.set_title(work, loc="left", fontsize=11, fontweight="bold")
        axes.tick_params(length=0)
        axes.invert_yaxis()
    figure.savefig(path, metadata={"Date": None})
