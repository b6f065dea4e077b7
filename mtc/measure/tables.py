"""A report's tables as rows of words, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from mtc.measure.figures import Node, Part
from mtc.measure.phases import CALL_PHASES, PHASES
from mtc.measure.report import Report
from mtc.measure.summary import NO_STAGE
from mtc.measure.units import counted, duration, percent, rate, size

K = TypeVar("K")
T = TypeVar("T")

CONTINUED = "  99th"  # Heads a row that belongs to the one above.


class Bar(NamedTuple):
    """A share of the whole, in parts named after phases."""

    parts: dict[str, float]


class Table(NamedTuple):
    headers: list[str]
    rows: list[list[str | Bar]]
    omitted: int = 0
    words: tuple[int, ...] = (0,)  # The columns that hold words rather than figures.


def headline(report: Report) -> str:
    if not report.wall:
        return counted(report.tasks, "call")
    return (
        f"{counted(report.tasks, 'call')} in {duration(report.wall)} ({speed(report)}), "
        f"with {duration(report.overhead_per_call)} of overhead per call"
    )


def speed(report: Report) -> str:
    done = report.tasks - report.unfinished - report.cancelled
    return rate(done / report.wall if report.wall else 0)


def counts(report: Report) -> list[str]:
    always = [
        f"{report.failed:,} failed",
        counted(report.executions, "execution"),
        counted(report.launches, "launch", "launches"),
        counted(report.mismatches, "mismatch", "mismatches"),
    ]
    sometimes = {
        counted(report.injected, "fault") + " injected": report.injected,
        counted(report.reruns, "rerun"): report.reruns,
        f"{report.restored:,} restored from the journal": report.restored,
        f"{report.cancelled:,} cancelled": report.cancelled,
        f"{report.unfinished:,} unfinished": report.unfinished,
        counted(report.restarts, "worker restart"): report.restarts,
    }
    return always + [text for text, count in sometimes.items() if count]


def devices(report: Report, limit: int) -> Table:
    used = {name: use for name, use in report.device_use.items() if use["active"]}
    shown = _largest(used, limit, lambda use: use["utilisation"])
    rows: list[list[str | Bar]] = [
        [
            name,
            use["model"] if use["state"] == "ready" else f"{use['state']}: {use['model']}",
            percent(use["utilisation"]),
            Bar({"kernel": use["utilisation"]}),
            percent(use["active"]),
            f"{use['executions']:,}",
            size(use["bytes_in"] + use["bytes_out"]),
        ]
        for name, use in shown.items()
    ]
    headers = ["Device", "Model", "Utilisation", "", "Active", "Executions", "Copied"]
    return Table(headers, rows, len(used) - len(shown), (0, 1))


def phases(report: Report, explained: bool) -> Table:
    rows: list[list[str | Bar]] = [
        [
            name,
            duration(phase["wall"]),
            percent(phase["share"]),
            Bar({name: phase["share"]}),
            duration(phase["work"]),
            duration(phase["median"]),
            duration(phase["p99"]),
            PHASES[name],
        ]
        for name, phase in report.phases.items()
        if name in CALL_PHASES or phase["wall"]
    ]
    headers = ["Phase", "Wall", "Share", "", "Work", "Median", "99th", "What it is"]
    columns = slice(None if explained else -1)
    return Table(headers[columns], [row[columns] for row in rows], 0, (0, 7))


def parts(title: str, named: dict[str, Part], limit: int) -> Table:
    shown = _largest(named, limit, _weight)
    rows: list[list[str | Bar]] = [
        [
            name,
            f"{part['tasks']:,}",
            duration(part["wall"]),
            percent(part["share"]),
            Bar({phase: figures["share"] for phase, figures in part["phases"].items()}),
            duration(part["running"]),
            duration(part["mean"]),
            duration(part["overhead_per_call"]),
        ]
        for name, part in shown.items()
    ]
    headers = [title, "Calls", "Wall", "Share", "", "Running", "Each", "Overhead"]
    return Table(headers, rows, len(named) - len(shown))


def per_call(named: dict[str, Part], limit: int) -> Table:
    """Each part's median call, phase by phase, above its 99th percentile."""
    shown = _largest(named, limit, _weight)
    columns = [phase for phase in CALL_PHASES if phase != "compile"]
    rows: list[list[str | Bar]] = []
    for name, part in shown.items():
        figures = [part["phases"][phase] for phase in columns]
        rows.append([name, *(duration(phase["median"]) for phase in figures)])
        rows.append([CONTINUED, *(duration(phase["p99"]) for phase in figures)])
    return Table(["Median call", *columns], rows, len(named) - len(shown))


def critical_path(report: Report, limit: int) -> Table:
    shown = _largest(dict(enumerate(report.critical_path)), limit, lambda node: node["wall"])
    rows: list[list[str | Bar]] = [
        [
            node_name(node),
            duration(node["wall"]),
            percent(node["share"]),
            node["main_phase"] or "",
        ]
        for node in shown.values()
    ]
    omitted = len(report.critical_path) - len(shown)
    return Table(["Critical path", "Wall", "Share", "Mostly"], rows, omitted, (0, 3))


def mismatches(report: Report, limit: int) -> Table:
    involved = {
        name: use
        for name, use in report.device_use.items()
        if use["mismatches"] or use["outvoted"] or use["injected"]
    }
    shown = _largest(involved, limit, lambda use: use["outvoted"])
    most = max((use["outvoted"] for use in shown.values()), default=0) or 1
    rows: list[list[str | Bar]] = [
        [
            name,
            use["state"],
            f"{use['injected']:,}",
            f"{use['mismatches']:,}",
            f"{use['outvoted']:,}",
            Bar({"lost": use["outvoted"] / most}),
            f"{use['outvoted'] / max(use['executions'], 1):.2%}",
        ]
        for name, use in shown.items()
    ]
    headers = ["Device", "State", "Injected", "Mismatches", "Outvoted", "", "Rate"]
    return Table(headers, rows, len(involved) - len(shown), (0, 1))


def has_stages(report: Report) -> bool:
    return bool(report.stages.keys() - {NO_STAGE})


def node_name(node: Node) -> str:
    return node["task"] if node["stage"] == NO_STAGE else f"{node['stage']} / {node['task']}"


def _weight(part: Part) -> float:
    return part["wall"] + part["running"]


def _largest(named: Mapping[K, T], limit: int, weight: Callable[[T], float]) -> dict[K, T]:
    """The heaviest entries, in their first order."""
    kept = set(sorted(named, key=lambda name: -weight(named[name]))[:limit])
    return {name: value for name, value in named.items() if name in kept}
