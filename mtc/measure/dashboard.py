"""What `mtc top` draws."""

from __future__ import annotations

from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from mtc.measure.bars import task_bars
from mtc.measure.status import DeviceStatus, foremost
from mtc.measure.tables import Bar, Table
from mtc.measure.text import spaced, table
from mtc.measure.units import counted, duration, percent, printable

_FIXED_LINES = 11  # Headings, gaps and the remark.


def dashboard(status: dict[str, Any], height: int = 200, remark: str = "") -> RenderableType:
    waiting: dict[str, int] = status["waiting"]
    title = f"{printable(status['script']) or 'python'}, process {status['pid']}"
    totals = [
        f"{status['done']:,} of {counted(status['calls'], 'call')} done",
        f"{status['running']:,} on devices",
        f"{sum(waiting.values()):,} waiting",
        f"{status['failed']:,} failed",
        counted(status["mismatches"], "mismatch", "mismatches"),
    ]
    heading = Text.assemble(
        (title, "bold"), f"  {duration(status['seconds'])}\n", ", ".join(totals)
    )

    room = max(height - _FIXED_LINES - len(waiting), 2)
    tasks = foremost(status["tasks"], max(room // 2, room - len(status["devices"])))
    reasons = [Text(f"{count:>12,}  for {printable(reason)}") for reason, count in waiting.items()]
    blocks: list[RenderableType] = [heading]
    if tasks:
        blocks.append(task_bars(tasks))
    if reasons:
        blocks.append(Group(Text("Waiting", "bold"), *reasons))
    blocks.append(table(_devices(status["devices"], room - len(tasks))))
    return spaced([*blocks, Text(remark, "dim")] if remark else blocks)


def _devices(devices: list[DeviceStatus], limit: int) -> Table:
    if len(devices) > limit:
        devices = sorted(devices, key=lambda one: (one["state"] == "ready", -one["utilisation"]))
    rows: list[list[str | Bar]] = [
        [
            device["name"],
            _state(device),
            percent(device["utilisation"]),
            Bar({"kernel": device["utilisation"]}),
            f"{device['executions']:,}",
            f"{device['outvoted']:,}",
        ]
        for device in devices[:limit]
    ]
    headers = ["Device", "State", "Utilisation", "", "Executions", "Outvoted"]
    return Table(headers, rows, len(devices) - len(rows), (0, 1))


def _state(device: DeviceStatus) -> str:
    if device["state"] != "ready":
        return device["state"]
    return "working" if device["orders"] else "idle"
