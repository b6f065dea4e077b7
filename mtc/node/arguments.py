"""Turns the columns of a batch back into the arguments of Python calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from mtc.model.arrays import Arrays
from mtc.model.batch import Column
from mtc.model.packing import Link, unpack


class Row(NamedTuple):
    arrays: Arrays
    row: int


def cells_of(column: Column, count: int) -> Iterable[Any]:
    """An atom, a packed object, a link or a row of arrays, for each call."""
    values = column.values
    cells = (
        [Row(values, row) for row in range(count)]
        if isinstance(values, Arrays)
        else column.items(count)
    )
    if column.refs is None:
        return cells
    pairs = zip(cells, column.refs.tolist(), strict=True)
    return [cell if ref < 0 else Link(ref) for cell, ref in pairs]


def thaw(cell: Any, resolve: Callable[[int], Any], generators: list[Any]) -> Any:
    """An argument that is the call's own to change."""
    if type(cell) is Link:
        return resolve(cell.ref)
    if type(cell) is Row:
        return cell.arrays.value(cell.row)
    return unpack(cell, resolve, generators)


def split_keywords(
    arguments: list[Any], keywords: tuple[str, ...]
) -> tuple[list[Any], dict[str, Any]]:
    positional = len(arguments) - len(keywords)
    return arguments[:positional], dict(zip(keywords, arguments[positional:], strict=True))
