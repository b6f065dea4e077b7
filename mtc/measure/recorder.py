"""The engine's one way into measuring."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from mtc.model.messages import Crashed
from mtc.model.records import (
    Backlog,
    BundleRecord,
    Quarantined,
    Record,
    Settlement,
    Submission,
)


@dataclass
class Report:
    tasks: int = 0
    failed: int = 0
    executions: int = 0
    launches: int = 0
    injected: int = 0
    mismatches: int = 0
    reruns: int = 0
    restored: int = 0
    restarts: int = 0
    quarantined: list[str] = field(default_factory=list)
    devices: dict[str, int] = field(default_factory=dict)
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return "\n".join(f"{name}: {value}" for name, value in self.to_dict().items())


class Recorder:
    def __init__(self, trace: Path | None, progress: bool | None) -> None:
        self._report = Report()

    def record(self, records: list[Record]) -> None:
        report = self._report
        for record in records:
            match record:
                case Submission():
                    report.tasks += record.count
                    stage = report.stages.setdefault(record.label.stage, {"tasks": 0})
                    stage["tasks"] += record.count
                case Settlement(outcome="failed"):
                    report.failed += record.count
                case Settlement(outcome="restored"):
                    report.restored += record.count
                case BundleRecord():
                    report.mismatches += record.mismatches
                    report.reruns += record.reruns
                    for device, timing in record.timings:
                        report.injected += timing.injected
                        for task in timing.tasks:
                            report.executions += task.calls
                            report.launches += task.launches
                            report.devices[device] = report.devices.get(device, 0) + task.calls
                case Crashed():
                    report.restarts += 1
                case Quarantined():
                    report.quarantined.append(record.device)

    def spent(self, phase: Literal["submit", "schedule"], seconds: float) -> None:
        pass

    def tick(self, now: float, backlog: Callable[[], Backlog]) -> None:
        pass

    def report(self) -> Report:
        return copy.deepcopy(self._report)

    def close(self) -> None:
        pass
