"""The steps that mtc adds to a graph: collecting many values into one, and picking parts of one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mtc.model.anatomy import is_labelled
from mtc.model.arrays import Arrays, is_numeric
from mtc.model.batch import Batch
from mtc.model.indexing import groups, ints
from mtc.model.packing import pack, unpack
from mtc.model.values import (
    OUTPUT_BITS,
    OUTPUT_MASK,
    Failure,
    Objects,
    Outputs,
    Values,
    assemble,
    python_name,
    take,
)
from mtc.scheduler.events import Evaluated
from mtc.scheduler.store import Store


def value_of(store: Store, ref: int) -> Any:
    found = store.find(ref >> OUTPUT_BITS)
    assert found is not None
    return found[0].value(found[1], ref & OUTPUT_MASK)


def _as_rows(stack: np.ndarray) -> Values:
    return Outputs(("",), (Arrays.of_rows(stack),))


def collect(store: Store, batch: Batch, outcome: Evaluated) -> None:
    """The task's code says whether to stack the values; or if there are none, makes the result."""
    refs, how = batch.columns[0].values.value, batch.task.code
    try:
        pieces = store.resolve(refs >> OUTPUT_BITS, refs & OUTPUT_MASK)
        whole = assemble(len(refs), pieces, how) if len(refs) else how()
        values = _as_rows(whole[np.newaxis]) if is_numeric(whole) else Objects([pack(whole)])
        outcome.values.append((batch.ids, values))
    except Exception as error:
        outcome.errors[batch.ids.item()] = Failure(error)


def pick(value_at: Callable[[int], Any], batch: Batch, outcome: Evaluated) -> None:
    """The task's code is the length that the values must have, or None."""
    refs, keys = batch.columns[0].refs, batch.columns[1].items(len(batch))
    assert refs is not None
    items: dict[int, Any] = {}
    for ref, rows in groups(refs):
        ids, length = batch.ids[rows], batch.task.code
        try:
            value = value_at(ref)
            if length is not None and len(value) != length:
                raise ValueError(f"rows({length}) was asked of a value with {len(value)} rows")
            if length is not None and is_numeric(value):
                outcome.values.append((ids, _as_rows(value[ints(take(keys, rows))])))
                continue
            if length is not None and is_labelled(value):  # By position, not by label.
                value = value.iloc
        except Exception as error:
            outcome.errors.update(dict.fromkeys(ids.tolist(), Failure(error)))
            continue
        for call, key in zip(ids.tolist(), take(keys, rows), strict=True):
            try:
                items[call] = pack(_item(value, unpack(key)))
            except Exception as error:
                outcome.errors[call] = Failure(error)
    if items:
        outcome.values.append((ints(list(items)), Objects(list(items.values()))))


def pick_now(store: Store, batch: Batch) -> None:
    """Without a scheduler. A value that is a failure raises it again, and so passes it on."""
    store.reserve(batch.ids.item(-1) + 1)
    pick(functools.partial(value_of, store), batch, outcome := Evaluated())
    for ids, values in outcome.values:
        store.put(ids, values)
    store.put(ints(list(outcome.errors)), list(outcome.errors.values()))


def _item(value: Any, key: Any) -> Any:
    if isinstance(key, str) and hasattr(value, "_fields"):
        if python_name(key) not in value._fields:
            raise KeyError(f"There is no output {key!r}; there are {', '.join(value._fields)}")
        return getattr(value, python_name(key))
    return value[key]


def resolve(store: Store, batch: Batch, outcome: Evaluated) -> None:
    """Give a flow the values of the futures that it returned."""
    (column,) = batch.columns
    try:
        if column.refs is None:
            value = unpack(column.values[0], lambda ref: value_of(store, ref))
            outcome.values.append((batch.ids, Objects([pack(value)])))
        else:
            ((_, values),) = store.resolve(column.refs >> OUTPUT_BITS, column.refs & OUTPUT_MASK)
            outcome.values.append((batch.ids, values))
    except Exception as error:
        outcome.errors[batch.ids.item()] = Failure(error)
