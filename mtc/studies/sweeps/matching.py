"""Matches a table's columns to a task's parameters, and checks every cell before any work."""

from __future__ import annotations

import contextlib
import os
import re
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mtc.language.base import TaskBase
from mtc.language.commands import CommandTask
from mtc.language.functions import FunctionTask
from mtc.language.future_array import FutureArray
from mtc.studies.sweeps import names
from mtc.studies.sweeps.columns import Need, convert
from mtc.studies.sweeps.designs import cross, row_seeds
from mtc.studies.sweeps.errors import TableError
from mtc.studies.sweeps.reading import Cells, TableFile, read, with_index_as_columns

SEED = "seed"
_TOTAL = re.compile(r"(grand\s+)?(totals?|sum)\s*:?", re.IGNORECASE)


@dataclass(frozen=True)
class Matched:
    """A table that is fit for a task."""

    frame: pd.DataFrame
    headings: dict[str, Hashable]  # For each parameter that the table supplies, its column.
    columns: dict[str, np.ndarray]  # And its values.
    for_python: bool = False  # Python code expects an int, not NumPy's int64 that wraps round.

    def __len__(self) -> int:
        return len(self.frame)

    def arguments(self, rows: slice | np.ndarray = slice(None)) -> dict[str, Any]:
        """Keyword arguments for the task's `map`."""
        chosen = {name: values[rows] for name, values in self.columns.items()}
        return {
            name: values.tolist() if self.for_python or values.dtype == object else values
            for name, values in chosen.items()
        }

    def submit(self, task: TaskBase, rows: slice | np.ndarray = slice(None)) -> FutureArray:
        with _fitting():
            return task.map(**self.arguments(rows))

    def check_outputs(self, task: CommandTask) -> None:
        with _fitting():
            task.check_map(**self.arguments())


@contextlib.contextmanager
def _fitting() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:  # Such as two rows that name one output file.
        raise TableError(f"the table does not fit its task: {error}") from error


def match(task: TaskBase, table: Any, *, seed: int | None = None) -> Matched:
    """`table` is a DataFrame, a dict of columns, a list of dicts, a path or a `TableFile`.

    With `seed`, each row gets a seed of its own for the task's parameter of that name.
    """
    return match_crossed(task, [table], seed=seed)


def match_crossed(task: TaskBase, tables: Sequence[Any], *, seed: int | None = None) -> Matched:
    """Like `match`, for every combination of one row from each table."""
    if not isinstance(task, TaskBase):
        raise TypeError(f"{task!r} is not a task: define it with mtc.kernel, @mtc.task or the like")
    parts = [_load(task, table) for table in tables]
    owners: dict[Hashable, str] = {}
    for source, part in parts:
        for heading in part.frame:
            if owners.setdefault(heading, source) != source:
                raise TableError(f"both {owners[heading]} and {source} give '{heading}'; drop one")
    if len(parts) == 1:
        matched = parts[0][1]
    else:
        frame = cross([part.frame for _, part in parts])
        headings = {name: at for _, part in parts for name, at in part.headings.items()}
        columns = {name: frame[heading].to_numpy() for name, heading in headings.items()}
        matched = Matched(frame, headings, columns)
    if seed is not None:
        matched = _seeded(task, matched, seed)
    _check_complete(task, matched, " and ".join(source for source, _ in parts))
    return replace(matched, for_python=isinstance(task, FunctionTask | CommandTask))


def _load(task: TaskBase, table: Any) -> tuple[str, Matched]:
    if isinstance(table, str | os.PathLike):
        table = TableFile(os.fspath(table))
    if isinstance(table, TableFile):
        chunks = read(table, [given.name for given in task.inputs])
        return str(table.path), _from_cells(task, chunks, str(table.path))
    if isinstance(table, Cells):
        return table.source, _from_cells(task, [table], table.source)
    return "the table", _from_frame(task, _as_frame(table))


def _as_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    if hasattr(table, "to_pandas"):
        return table.to_pandas()
    if isinstance(table, Mapping):
        table = {
            name: list(values) if getattr(values, "ndim", 1) > 1 else values
            for name, values in table.items()
        }
    table = list(table) if isinstance(table, Iterator) else table
    try:
        frame = pd.DataFrame(table)
    except (TypeError, ValueError) as error:
        raise TableError(
            f"a table is a DataFrame, a dict of columns, a list of dicts or a path ({error})"
        ) from None
    if len(with_gaps := np.flatnonzero(frame.isna().any())):
        as_given = pd.DataFrame(table, dtype=object)
        for at in with_gaps.tolist():
            if any(cell is None for cell in as_given.iloc[:, at]):
                frame.isetitem(at, as_given.iloc[:, at])
    return frame


def _needs(
    task: TaskBase, headings: Sequence[Hashable], source: str
) -> tuple[dict[str, int], dict[int, Need]]:
    """The position of each parameter's column, and what that column must hold."""
    declared = {given.name: Need.of(given) for given in task.inputs}
    positions = names.assign(declared, headings, source)
    if task.takes_any_keyword:
        for at, heading in enumerate(headings):
            if at not in positions.values() and isinstance(heading, str) and heading.strip():
                positions.setdefault(heading.strip(), at)
    return positions, {at: declared.get(name, Need()) for name, at in positions.items()}


def _from_frame(task: TaskBase, frame: pd.DataFrame) -> Matched:
    """The caller's DataFrame keeps its labels and types."""
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise TableError(f"the table has two columns named '{twice}'; rename one")
    whole = with_index_as_columns(frame).set_axis(frame.index)
    positions, needs = _needs(task, list(whole.columns), "the table")
    converted = convert(Cells(whole, "the table", typed=True), needs)
    return Matched(
        frame,
        {name: whole.columns[at] for name, at in positions.items()},
        {name: converted[at].to_numpy() for name, at in positions.items()},
    )


def _from_cells(task: TaskBase, chunks: Iterable[Cells], source: str) -> Matched:
    """A file's columns take their parameters' names and types. The rest stay as typed."""
    pieces: dict[int, list[pd.Series]] = {}
    for cells in chunks:
        if cells.frame.empty:
            continue
        if not pieces:
            headings = list(cells.frame.columns)
            positions, needs = _needs(task, headings, cells.source)
        converted = convert(cells, needs)
        for at in range(len(headings)):
            piece = converted[at] if at in converted else cells.frame.iloc[:, at]
            pieces.setdefault(at, []).append(piece.reset_index(drop=True))
        needs = {at: _settled(need, pieces[at], source) for at, need in needs.items()}
        last_row = cells.frame.index[-1]
    if not pieces:
        raise TableError(f"{source} has no rows of values below a header")

    parameters = {at: name for name, at in positions.items()}
    columns: dict[str, pd.Series] = {}
    for at, heading in enumerate(str(heading).strip() for heading in headings):
        column = pd.concat(pieces.pop(at), ignore_index=True)
        if at in parameters:
            columns[parameters[at]] = column
        elif heading or (column.notna() & column.ne("")).any():
            name = names.unused(heading or f"column {at + 1}", "_2", {*columns, *positions})
            columns[name] = column
    frame = pd.DataFrame(columns, copy=False)
    _refuse_totals(frame, list(positions), f"{source}, row {last_row}")
    values = {name: frame[name].to_numpy() for name in positions}
    return Matched(frame, {name: name for name in positions}, values)


def _settled(need: Need, pieces: list[pd.Series], source: str) -> Need:
    """Holds the later chunks of a long file to the type that the first one showed."""
    if need.kind != "any":
        return need
    if _is_text(next((piece for piece in pieces if piece.notna().any()), pieces[0])):
        return need._replace(dtype=np.dtype(str))
    if _is_text(pieces[-1]) and pieces[-1].notna().any():
        raise TableError(
            f"{source}, column '{pieces[0].name}' has text after row {sum(map(len, pieces[:-1]))} "
            "and none before; if the column is text, annotate the parameter as `str`"
        )
    return need


def _is_text(piece: pd.Series) -> bool:
    return pd.api.types.infer_dtype(piece) == "string"


def _refuse_totals(frame: pd.DataFrame, parameters: list[str], place: str) -> None:
    labels = [cell for cell in frame.iloc[-1] if isinstance(cell, str) and _TOTAL.fullmatch(cell)]
    if not labels or len(frame) < 3:
        return
    for name, column in frame[parameters].select_dtypes("number").items():
        if column.iloc[-1] and np.isclose(column.iloc[:-1].sum(), column.iloc[-1], atol=0):
            raise TableError(
                f"{place} is labelled '{labels[0]}' and holds the sum of column '{name}'; "
                "delete it, or relabel it if it is a case to run"
            )


def _seeded(task: TaskBase, matched: Matched, seed: int) -> Matched:
    parameters = [given.name for given in task.inputs if names.plain(given.name) == SEED]
    if not parameters and not task.takes_any_keyword:
        raise TableError(f"a seed was given, but {task.name} has no parameter named '{SEED}'")
    name = parameters[0] if parameters else SEED
    if name in matched.columns:
        raise TableError(f"a seed was given, but the table has its own '{name}' column; drop one")
    seeds = row_seeds(len(matched), seed)
    return Matched(
        matched.frame.assign(**{name: seeds}),
        matched.headings | {name: name},
        matched.columns | {name: seeds},
    )


def _check_complete(task: TaskBase, matched: Matched, source: str) -> None:
    spare = [heading for heading in matched.frame if heading not in matched.headings.values()]
    absent = [given for given in task.inputs if given.name not in matched.columns]
    found = ", ".join(f"'{heading}'" for heading in matched.frame)
    if missing := [given for given in absent if given.required]:
        hints = [_hint(given.name, given.is_array, spare) for given in missing]
        raise TableError(
            f"{task.name} needs the column{'s' * (len(missing) > 1)} "
            f"{', '.join(repr(given.name) for given in missing)}, but {source} gives only: {found}."
            + "".join(filter(None, hints))
        )
    if not matched.columns:
        raise TableError(f"no column of {source} ({found}) is a parameter of {task.name}")
    for given in absent:
        if (heading := names.lookalike(given.name, spare)) is not None:
            warnings.warn(
                f"column '{heading}' is not passed to {task.name}, whose '{given.name}' keeps its "
                f"default; rename the column if it was meant for '{given.name}'",
                stacklevel=5,
            )


def _hint(name: str, is_array: bool, spare: list[Hashable]) -> str | None:
    if (heading := names.lookalike(name, spare)) is not None:
        return f" Is '{heading}' meant for '{name}'? Then rename it."
    if names.plain(name) == SEED:
        return " For a seed of its own in each row, pass --seed N or seed=N."
    return f" Bind an array that all rows share with partial({name}=...)." if is_array else None
