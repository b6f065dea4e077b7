"""Tells whether results on disk came from the same task, table and input files."""

from __future__ import annotations

import json
import os
from collections import deque
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash

from mtc.engine.journal.files import Condition, Files, Mention, Survey, bare_file_names
from mtc.engine.journal.fingerprints import Walk, fingerprint
from mtc.language.base import TaskBase
from mtc.language.function_arguments import Fixed
from mtc.language.future import Future
from mtc.studies.arguments import thawed
from mtc.studies.sweeps.errors import TableError
from mtc.studies.sweeps.matching import Matched

SLICE_ROWS = 1 << 18
INPUTS = "_inputs.jsonl"
_WRITTEN = "written"  # By some row's program, so it is no input of the other rows.


def identify(task: TaskBase, table: pd.DataFrame) -> dict[str, str]:
    digest = xxhash.xxh3_128()
    for name, column in table.items():
        digest.update(f"{name!r} {column.dtype.kind}".encode())
        for start in range(0, len(column), SLICE_ROWS):
            cells = column.iloc[start : start + SLICE_ROWS]
            if cells.dtype == object:
                digest.update(fingerprint(cells.tolist()))
            else:
                digest.update(pd.util.hash_pandas_object(cells, index=False).to_numpy().data)
    return {"task": fingerprint(_settled(task)).hex(), "table": digest.hexdigest()}


def _settled(task: TaskBase) -> TaskBase:
    """The task with values in place of any futures that `partial` bound."""
    # A jit function and a command leave their arguments to an inner task.
    holder = getattr(task, "_bound", None) or getattr(task, "_program", task)
    values = {}
    for name, bound in getattr(holder, "_fixed", {}).items():
        if isinstance(bound, Future):
            values[name] = bound.result()
        elif isinstance(bound, Fixed) and bound.futures:
            values[name] = thawed(bound)
    return task.partial(**values) if values else task


class InputFiles:
    """The files that a folder's finished rows named and left unchanged, by the journal's rules."""

    def __init__(self, folder: Path, task: TaskBase, matched: Matched) -> None:
        self._record = folder / INPUTS
        self._files = Files(self._record)
        self._shared = Walk({}).result(task).files
        self._noted: set[Condition | None] = {None}
        self.runs: deque[Future] = deque()  # Of commands: they tell what the programs read.
        named = matched.columns.values() if matched.for_python else ()
        self._columns = [values for values in named if values.dtype == object]

    def check(self) -> None:
        """Refuses to go on from rows whose input has changed since."""
        # What follows the last line end was cut off by a kill, before its part was written.
        lines = self._record.read_text().split("\n")[:-1] if self._record.exists() else []
        states: dict[str, str] = {}
        conditions = [Condition(*json.loads(line)) for line in lines]
        logs = {condition.path for condition in conditions if condition.state == _WRITTEN}
        for condition in conditions:
            if condition.path not in logs and not self._files.hold([condition], states):
                raise TableError(
                    f"{condition.path} has changed since the results in {self._record.parent} were "
                    f"made; choose a new folder, or delete {self._record} to keep them anyway"
                )
        if self._record.exists():
            os.truncate(self._record, sum(map(len, lines)) + len(lines))

    def survey(self, rows: np.ndarray) -> Survey:
        return {mention: self._files.sight(mention) for mention in self._mentions(rows)}

    def note(self, succeeded: np.ndarray, before: Survey) -> None:
        mentions = self._mentions(succeeded)
        found = [self._files.condition(each, before[each]) for each in mentions if each in before]
        found += self._of_programs()
        new = set(found) - self._noted
        self._noted |= new
        if lines := sorted(json.dumps(condition) + "\n" for condition in new):
            with self._record.open("a") as record:
                record.writelines(lines)

    def _of_programs(self) -> list[Condition]:
        read: set[str] = set()
        logs: set[str] = set()
        for _ in range(len(self.runs)):  # Flows may be adding more.
            if not (run := self.runs.popleft()).done():
                self.runs.append(run)
            elif run._failure() is None:
                _, unchanged, changed = run.result()
                read.update(unchanged)
                logs.update(changed)
        inputs = [Condition(path, self._files.state(path), False) for path in read]
        return inputs + [Condition(path, _WRITTEN, False) for path in logs]

    def _mentions(self, rows: np.ndarray) -> frozenset[Mention]:
        if not len(rows):
            return frozenset()
        cells = [values[rows].tolist() for values in self._columns]
        bare = {Mention(name, "text") for column in cells for name in bare_file_names(column)}
        return self._shared | Walk({}).result(cells).files | bare
