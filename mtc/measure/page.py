"""A report as HTML: one offline page, or a fragment for a notebook."""

from __future__ import annotations

import functools
import time
from typing import Any

import jinja2
import numpy as np

from mtc.measure import tables, units
from mtc.measure.diagram import lay_out
from mtc.measure.phases import PHASES, WORKER_PHASES
from mtc.measure.report import Report
from mtc.measure.timeline import CALLS, END, LANE, START, WHAT, WORKER, Lane

_LANES = 400


@functools.cache
def environment() -> jinja2.Environment:
    loaded = jinja2.Environment(
        loader=jinja2.PackageLoader("mtc.measure"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    loaded.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    loaded.globals.update(tables=tables, PHASES=PHASES, lay_out=lay_out, timeline=_timeline)
    loaded.filters.update(duration=units.duration, percent=units.percent, counted=units.counted)
    loaded.filters["date"] = lambda then: time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(then))
    return loaded


def render(report: Report, template: str) -> str:
    return environment().get_template(template).render(report=report)


def _timeline(report: Report) -> dict[str, Any]:
    """What the page's script draws. Times are microseconds from the first call."""
    lanes = [Lane(*key) for key in report.timeline.lanes]
    devices = {name: place for place, name in enumerate(report.device_use)}
    ranks = [(devices[lane.device], lane.replica, lane.slot) for lane in lanes]
    order = sorted(range(len(lanes)), key=ranks.__getitem__)
    spans = report.timeline.spans.copy()
    spans[:, [START, END]] -= report.began or 0.0
    spans[:, START:CALLS] = np.round(spans[:, START:CALLS] * 1e6, 1)
    spans = spans[spans[:, START].argsort()]
    return {
        "wall": report.wall * 1e6,
        "resolution": report.timeline.resolution * 1e6,
        "phases": WORKER_PHASES,
        "labels": [[node["task"], tables.node_name(node)] for node in report.graph["nodes"]],
        "omitted": max(len(lanes) - _LANES, 0),
        "lanes": [
            {
                "device": lanes[number].device,
                "title": lanes[number].title,
                "worker": lanes[number].slot == WORKER,
                "spans": spans[spans[:, LANE] == number, WHAT:].tolist(),
            }
            for number in order[:_LANES]
        ],
    }
