"""Futures for items and rows of values. The engine picks them out itself."""

from __future__ import annotations

import functools
import operator
from typing import Any

from mtc.language.function_arguments import build
from mtc.language.future import Future, future_kind
from mtc.language.future_array import FutureArray, submit_map
from mtc.language.intake import Form
from mtc.language.scope import Scope
from mtc.model.batch import Column, Constant
from mtc.model.indexing import Ints, ints
from mtc.model.packing import Link, pack
from mtc.model.task import Task


def _pick(
    source: Future | FutureArray, refs: Ints, keys: Any, name: str, rows: int | None = None
) -> FutureArray:
    """One call for each of `refs`. The task's code is the length that the value must have."""
    source._mark_used()
    task = Task(name, "item", "item", "", rows)
    columns = [Column(Constant(None), refs), Column(keys)]
    kind = future_kind(name, stacks=rows is not None)
    return submit_map(Scope(source._intake, ""), task, len(refs), columns, (), kind)


def item_of(future: Future, key: Any) -> Future:
    name, intake = f"{future._task_name}[...]", future._intake
    if intake.closed:
        return _pick(future, ints([future._ref]), Constant(pack(key)), name)[0]
    row = Link(future._ref), pack(key)
    return Scope(intake, "", intake.open_picks).add(_item_form(name), row, future_kind(name))


@functools.lru_cache(1024)
def _item_form(name: str) -> Form:
    return Form(Task(name, "item", "item", "", None), (), [build, build])


def items_of(futures: FutureArray, key: str) -> FutureArray:
    return _pick(futures, futures._refs(), Constant(key), f"{futures._kind._task_name}[...]")


def rows_of(future: Future, count: int) -> FutureArray:
    if operator.index(count) < 0:
        raise ValueError(f"rows needs a count of 0 or more, not {count}")
    refs = ints([future._ref]).repeat(count)
    return _pick(future, refs, range(count), f"{future._task_name}.rows", int(count))
