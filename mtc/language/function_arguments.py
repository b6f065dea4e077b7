"""Captures the arguments of Python code, and finds the futures among them."""

from __future__ import annotations

import weakref
from collections import deque
from dataclasses import is_dataclass
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from mtc.language.claims import writers
from mtc.language.future import Future
from mtc.language.future_array import FutureArray
from mtc.language.intake import Intake
from mtc.model.arrays import Arrays, is_numeric, on_device
from mtc.model.atoms import ATOMS
from mtc.model.batch import Column, Constant
from mtc.model.indexing import ints
from mtc.model.packing import Inline, Link, Packed, pack, unpack
from mtc.node.context import PerWorker, built_once

_DATA = (list, tuple, dict, set, deque, bytearray, SimpleNamespace, np.ndarray, PerWorker)


class Fixed:
    """An argument captured by `partial`, with its paths, and its futures kept alive."""

    __slots__ = ("cell", "futures", "paths")

    def __init__(self, cell: Any, futures: list[Future], paths: list[PurePath]) -> None:
        self.cell = cell
        self.futures = futures
        self.paths = paths


class Capture:
    """Turns values into cells: atoms, links, and packed objects.

    With `by_reference`, for code that runs in the driver, only plain data is copied.
    """

    def __init__(self, task_name: str, by_reference: bool) -> None:
        self._task_name = task_name
        self._by_reference = by_reference
        self._earlier: dict[Any, Packed] = {}
        self._watched: dict[Any, weakref.ref[Any]] = {}

    def cell(self, value: Any, key: Any, intake: Intake | None, shared: bool = False) -> Any:
        """`key` names the argument. The caller keeps `value` alive until its call is added."""
        if type(value) is Fixed:
            if all(future._intake is intake for future in value.futures):
                return _after_writers(value.cell, value.paths, intake)
            by_ref = {future._ref: future for future in value.futures}
            value = (
                by_ref[value.cell.ref]
                if type(value.cell) is Link
                else unpack(value.cell, by_ref.get)
            )
        paths: list[PurePath] = []
        return _after_writers(self._capture(value, key, intake, shared, [], paths), paths, intake)

    def result(self, value: Any, intake: Intake) -> Any:
        """The cell for what a flow returned."""
        return value if type(value) in ATOMS else self._capture(value, None, intake, False, [], [])

    def fix(self, value: Any, key: Any, shared: bool = True) -> Any:
        if type(value) in ATOMS:
            return value
        futures: list[Future] = []
        paths: list[PurePath] = []
        return Fixed(self._capture(value, key, None, shared, futures, paths), futures, paths)

    def row(self, key: Any, value: Any) -> Any:
        """One call's argument, captured now for a map that is made later."""
        return value if isinstance(value, Future) else self.fix(value, key, shared=False)

    def _capture(
        self,
        value: Any,
        key: Any,
        intake: Intake | None,
        shared: bool,
        futures: list[Future],
        paths: list[PurePath],
    ) -> Any:
        """Adds what it finds in the value to `futures` and `paths`."""

        def attach(item: Any) -> Any:
            if isinstance(item, PurePath):
                paths.append(item)
            if isinstance(item, Future | FutureArray):
                if not _is_usable(item, intake):
                    return Inline(pack(item.result()))
                future = item._whole() if isinstance(item, FutureArray) else item
                futures.append(future)
                return Link(future._ref)
            if self._by_reference and not _is_data(item) and item is not built_once:
                return item
            return None

        if isinstance(value, Future | FutureArray):
            if _is_usable(value, intake):
                return attach(value)
            value = value.result()
        if on_device(value) and hasattr(value, "get") and not self._by_reference:
            value = value.get()
        try:
            cell = pack(value, attach, self._earlier.get(key), shared)
        except Exception as error:
            what = "its result" if key is None else describe_argument(key)
            raise TypeError(f"{self._task_name}: {what} can't be pickled: {error}") from error
        if type(cell) is Packed and not cell.attached:
            self._remember(key, value, cell)
        return cell

    def _remember(self, key: Any, value: Any, cell: Packed) -> None:
        """Keep a packing, to store an unchanged value once; a large one only while it lives."""
        earlier = self._earlier
        if cell is not earlier.get(key) and cell.buffers and isinstance(value, np.ndarray):
            self._watched[key] = weakref.ref(value, lambda _: earlier.pop(key, None))
        earlier[key] = cell

    def repeated(self, value: Any, key: Any, count: int, intake: Intake) -> Column:
        cell = self.cell(value, key, intake, shared=True)
        if type(cell) is Link:
            return Column(Constant(None), np.broadcast_to(cell.ref, count))
        return Column(Constant(cell), nested=type(cell) is Packed and bool(cell.refs))

    def column(self, rows: Any, key: Any, intake: Intake) -> Column:
        if isinstance(rows, FutureArray):
            if rows._intake is intake:
                return Column(Constant(None), rows._refs())
            rows = [future.result() for future in rows]
        if isinstance(rows, range):
            return Column(rows)
        if is_numeric(rows):
            return Column(rows.copy() if rows.ndim == 1 else Arrays.of_rows(rows))
        if ATOMS.issuperset(map(type, rows)):
            return Column(list(rows))
        return build([row if type(row) in ATOMS else self.cell(row, key, intake) for row in rows])


def describe_argument(key: int | str) -> str:
    return f"argument '{key}'" if isinstance(key, str) else f"argument {key + 1}"


def _after_writers(cell: Any, paths: list[PurePath], intake: Intake | None) -> Any:
    """The cell, made to wait for the commands that write these paths."""
    if paths and intake and (writing := writers(intake, paths)):
        return cell._replace(attached=(*cell.attached, *(Link(each._ref) for each in writing)))
    return cell


def _is_data(item: Any) -> bool:
    """Whether a flow gets a copy of it. A copy of a queue or a connection would be useless."""
    kind = type(item)
    return isinstance(item, _DATA) or is_dataclass(kind) or kind.__module__.startswith("pandas")


def _is_usable(future: Future | FutureArray, intake: Intake | None) -> bool:
    """Whether it can be a dependency. That of another engine stands for its result instead."""
    return future._intake is intake or (intake is None and not future._intake.closed)


def build(cells: list[Any]) -> Column:
    kinds = set(map(type, cells))
    nested = Packed in kinds and any(type(cell) is Packed and cell.attached for cell in cells)
    if Link not in kinds:
        return Column(cells, nested=nested)
    refs = ints([cell.ref if type(cell) is Link else -1 for cell in cells])
    if len(kinds) == 1:
        return Column(Constant(None), refs)
    return Column([None if type(cell) is Link else cell for cell in cells], refs, nested)
