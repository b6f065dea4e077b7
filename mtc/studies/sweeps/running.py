"""`mtc.sweep`: one call for each row of a table."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, overload

import pandas as pd

from mtc.language.base import TaskBase
from mtc.studies.sweeps.matching import Matched, match
from mtc.studies.sweeps.results import beside, collect


@overload
def sweep(task: TaskBase, table: Any, *, seed: int | None = None) -> pd.DataFrame: ...
@overload
def sweep(
    task: TaskBase, table: Any, *, seed: int | None = None, to: str | os.PathLike[str]
) -> Path: ...
def sweep(
    task: TaskBase, table: Any, *, seed: int | None = None, to: str | os.PathLike[str] | None = None
) -> pd.DataFrame | Path:
    """Call `task` for each row, and return the table with the outputs and an `error` column.

    `table` is a DataFrame, a dict of columns, a list of dicts, a file's path or a `TableFile`.
    With `seed`, each row gets a reproducible seed of its own for the task's `seed` parameter.
    With `to`, results go to Parquet files in that folder, whose path is returned. Memory stays
    bounded, and rows that succeeded there before are not run again.
    """
    matched = match(task, table, seed=seed)
    if to is None:
        return run(task, matched)
    from mtc.studies.sweeps.parts import run_to_folder

    folder = Path(to).expanduser()
    run_to_folder(task, matched, folder)
    return folder


def run(task: TaskBase, matched: Matched) -> pd.DataFrame:
    futures = matched.submit(task)
    try:
        outcome = collect(futures, task.output_names)
    except BaseException:  # After Ctrl-C in a notebook, nobody could collect them.
        futures.cancel()
        raise
    return beside(matched.frame, outcome, matched.headings.values())
