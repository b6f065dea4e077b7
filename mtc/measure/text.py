"""Reports and tables for a terminal."""

from __future__ import annotations

import io
import sys

import rich.table
from rich.console import Console, Group, RenderableType
from rich.text import Text

from mtc.measure import tables
from mtc.measure.report import Report
from mtc.measure.tables import Bar, Table
from mtc.measure.units import printable

_ROWS = 16
_BAR_WIDTH = 12
_NAME_WIDTH = 32
_COLOURS = {"kernel": "green", "transfer": "cyan", "script": "white", "lost": "red"}


def renderable(report: Report) -> RenderableType:
    blocks: list[RenderableType] = [
        Text.assemble((tables.headline(report), "bold"), "\n", ", ".join(tables.counts(report)))
    ]
    if report.wall:
        sections = [tables.devices(report, _ROWS), tables.phases(report, explained=False)]
        sections.append(tables.parts("Task", report.by_task, _ROWS))
        if tables.has_stages(report):
            sections.append(tables.parts("Stage", report.stages, _ROWS))
        sections.append(tables.per_call(report.by_task, _ROWS // 2))
        sections += [tables.critical_path(report, _ROWS // 2), tables.mismatches(report, _ROWS)]
        blocks += [table(section) for section in sections if section.rows]
    advice = rich.table.Table.grid(padding=(0, 1))
    for item in report.advice:
        text = Text(printable(item["text"]))
        text.highlight_regex("`[^`]+`", "cyan")
        advice.add_row("-", text)
    blocks.append(Group(Text(report.verdict, "bold"), advice))
    return spaced(blocks)


def spaced(blocks: list[RenderableType]) -> RenderableType:
    return Group(*[part for block in blocks for part in (Text(), block)][1:])


def table(source: Table) -> RenderableType:
    drawn = rich.table.Table(box=None, pad_edge=False, header_style="bold")
    for index, header in enumerate(source.headers):
        if index in source.words:
            drawn.add_column(header, max_width=_NAME_WIDTH, overflow="fold")
        else:
            drawn.add_column(header, justify="right", no_wrap=True)
    for row in source.rows:
        drawn.add_row(*(_bar(c) if isinstance(c, Bar) else Text(printable(c)) for c in row))
    if source.omitted:
        return Group(drawn, Text(f"and {source.omitted:,} more", "dim"))
    return drawn


def show(content: RenderableType, width: int = 100) -> None:
    """In colour on a terminal, and otherwise plain."""
    if sys.stdout.isatty():
        Console().print(content)
    else:
        print(plain(content, width))


def plain(content: RenderableType, width: int = 100) -> str:
    """Without colours, and the same wherever it is printed."""
    buffer = io.StringIO()
    Console(file=buffer, width=width, color_system=None, force_jupyter=False).print(content)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _bar(bar: Bar) -> Text:
    text, reached = Text(), 0.0
    for phase, share in bar.parts.items():
        reached += share
        text.append("━" * (round(reached * _BAR_WIDTH) - len(text)), _COLOURS.get(phase, "yellow"))
    return text.append("·" * (_BAR_WIDTH - len(text)), "dim")
