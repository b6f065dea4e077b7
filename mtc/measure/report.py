"""What `engine.report()` returns."""

from __future__ import annotations

import copy
import json
import os
from dataclasses import dataclass, field, fields
from typing import Any

from mtc.measure.figures import Advice, DeviceUse, Graph, Node, Part, Phase
from mtc.measure.files import check_savable, save_text
from mtc.measure.timeline import Timeline


@dataclass(repr=False)
class Report:
    """A run's counts, and where its time went. Times are in seconds.

    Print it, show it in a notebook, or `save` it. The walls of `phases`, of `by_task`, of
    `stages` and of `critical_path` each add up to `wall`.
    """

    tasks: int  # Calls made.
    failed: int
    cancelled: int
    restored: int
    unfinished: int
    executions: int
    launches: int
    bundles: int
    injected: int
    mismatches: int
    reruns: int
    restarts: int
    quarantined: list[str]
    devices: dict[str, int]  # Executions, on each device that ran any.
    began: float | None  # When the first call was made, as `time.time()` gives it.
    wall: float  # From then to the last outcome.
    overhead_per_call: float
    verification: float  # The share of the devices' work that went to second runs and checks.
    round_trips: int  # To a device and back, on the critical path.
    device_use: dict[str, DeviceUse]
    phases: dict[str, Phase]
    by_task: dict[str, Part]
    stages: dict[str, Part]
    critical_path: list[Node]
    graph: Graph
    verdict: str = ""
    advice: list[Advice] = field(default_factory=list)
    timeline: Timeline = field(default_factory=Timeline, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the timeline, as plain values."""
        names = [entry.name for entry in fields(self) if entry.name != "timeline"]
        return copy.deepcopy({name: getattr(self, name) for name in names})

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def to_html(self) -> str:
        """A whole page that needs no network."""
        from mtc.measure.page import render

        return render(self, "page.html")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.html`, `.json` or `.txt` file."""
        save_text(self, check_savable(path))

    def __repr__(self) -> str:
        from mtc.measure.text import plain

        return plain(self.__rich__())

    def __rich__(self) -> Any:
        from mtc.measure.text import renderable

        return renderable(self)

    def _repr_html_(self) -> str:
        from mtc.measure.page import render

        return render(self, "notebook.html")
