"""What a comparison found."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from mtc.measure.tables import Table
from mtc.measure.units import counted
from mtc.studies.differences import Gap
from mtc.studies.results import StudyResult

RESULT = "result"  # The stage of what a task or a workflow returns.


@dataclass(frozen=True)
class Difference:
    row: int  # Its position in the table.
    stage: str
    call: str
    output: str  # The keys that lead to the array, such as "['y']".
    element: tuple[int, ...]
    value: str
    reference: str
    count: int  # Of the array's elements that differ,
    size: int  # and of all.

    def __str__(self) -> str:
        index = f"[{', '.join(map(str, self.element))}]" if self.element else ""
        extent = f" {self.count:,} of its {self.size:,} elements differ." * (self.size > 1)
        stage = "" if self.stage == RESULT else f"stage {self.stage!r}, "
        return (
            f"First difference: row {self.row}, {stage}{self.call}. Its value{self.output}{index} "
            f"is {self.value}, but the reference has {self.reference}.{extent}"
        )


@dataclass
class Stage:
    calls: int = 0  # Those compared.
    differing: int = 0
    unpaired: int = 0  # Calls on either side that the other side has no match for.
    largest_error: float | None = None  # Relative to the reference's scale.


@dataclass(repr=False)
class Comparison(StudyResult):
    """It is true if nothing differs."""

    task: str
    reference: str
    rows: int
    first: Difference | None = None  # In the earliest stage that is the first to part in any row.
    differing_rows: list[int] = field(default_factory=list)
    stages: dict[str, Stage] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.first is None

    def stage(self, name: str) -> Stage:
        return self.stages.setdefault(name, Stage())

    def note(self, row: int, stage_name: str, call: Any, gaps: Iterable[Gap]) -> None:
        """Count one call. Rows come in order, and each row's calls too. `call()` describes it."""
        stage, found = self.stage(stage_name), list(gaps)
        stage.calls += 1
        if errors := [gap.error for gap in found if gap.error is not None]:
            stage.largest_error = max(stage.largest_error or 0.0, *errors)
        if (gap := next((gap for gap in found if gap.count), None)) is None:
            return
        stage.differing += 1
        if self.differing_rows[-1:] == [row]:
            return
        self.differing_rows.append(row)
        order = list(self.stages).index
        if self.first is None or order(stage_name) < order(self.first.stage):
            output = "".join(f"[{key!r}]" for key in gap.path)
            shown = gap.element, gap.value, gap.reference, gap.count, gap.size
            self.first = Difference(row, stage_name, call(), output, *shown)

    def sections(self) -> list[str | Table]:
        rows: list[Any] = [
            [
                name,
                f"{stage.calls:,}",
                f"{stage.differing:,}",
                f"{stage.unpaired:,}",
                "-" if stage.largest_error is None else f"{stage.largest_error:.2g}",
            ]
            for name, stage in self.stages.items()
        ]
        table = Table(["Stage", "Compared", "Differing", "Unpaired", "Largest error"], rows)
        total = counted(self.rows, "row")
        if self.first is None:
            return [f"{self.task} agrees with {self.reference} on {total}.", table]
        count = len(self.differing_rows)
        headline = f"{self.task} parts from {self.reference} on {count:,} of {total}."
        return [headline, str(self.first), table]

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = asdict(self) | {"agrees": bool(self)}
        if self.first:
            plain["first"]["element"] = list(self.first.element)
        for stage in plain["stages"].values():
            if stage["largest_error"] == math.inf:
                stage["largest_error"] = None
        return plain
