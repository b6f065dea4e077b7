"""Joins small maps of one kernel, since a batch costs the engine as much as hundreds of rows."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from mtc.model.arrays import Arrays, host_bytes
from mtc.model.batch import Batch, Column, Constant
from mtc.model.blobs import BLOB_BYTES, freeze

_SMALL_CALLS = 1024
_FEW_MAPS = 8


def merge_maps(maps: list[Batch]) -> list[Batch]:
    """The maps must be in the order of their ids."""
    if len(maps) <= _FEW_MAPS:
        return maps
    alike: dict[Hashable, list[Batch]] = {}
    for batch in maps:
        alike.setdefault(_layout(batch), []).append(batch)
    return [same[0] if len(same) == 1 else _joined(same) for same in alike.values()]


def _layout(batch: Batch) -> Hashable:
    """Equal for batches that can be joined without changing how any row is stored."""
    task = batch.task
    if task.family != "kernel" or len(batch) > _SMALL_CALLS:
        return id(batch)
    return task.key, task.options, batch.stage, *map(_column_layout, batch.columns)


def _column_layout(column: Column) -> Hashable:
    values, linked = column.values, column.refs is not None
    if type(values) is Constant:
        is_number = type(value := values.value) in (int, float)
        return linked, repr(value) if is_number else id(value)
    if type(values) is np.ndarray:
        return linked, np.ndarray
    if type(values) is Arrays and values.nbytes < BLOB_BYTES:
        return linked, *values.shapes
    return id(column)


def _joined(batches: list[Batch]) -> Batch:
    first, ids = batches[0], np.concatenate([batch.ids for batch in batches])
    by_position = zip(*(batch.columns for batch in batches), strict=True)
    columns = tuple(_joined_column(same, len(ids)) for same in by_position)
    return Batch(first.task, ids, columns, first.keywords, first.stage, first.submitted)


def _joined_column(columns: Sequence[Any], count: int) -> Column:
    values, refs = columns[0].values, columns[0].refs
    if refs is not None:
        refs = np.concatenate([column.refs for column in columns])
    if type(values) is np.ndarray:
        values = np.concatenate([column.values for column in columns], dtype=values.dtype)
    elif type(values) is Arrays:
        data = np.concatenate([host_bytes(column.values.data) for column in columns])
        values = Arrays(values.dtype, freeze(data), count, values.shapes)
    return Column(values, refs)
