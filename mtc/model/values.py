"""The results of many calls of one task, and references to them."""

from __future__ import annotations

import collections
import functools
import keyword
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import Any, TypeAlias

import numpy as np

from mtc.model.arrays import Arrays
from mtc.model.copying import copy_all
from mtc.model.errors import DependencyFailed, Error
from mtc.model.indexing import Rows
from mtc.model.packing import Packed, unpack

# A reference is `call id << OUTPUT_BITS | output`. Output 0 is the whole value; a kernel's
# outputs count from 1.
OUTPUT_BITS = 6
OUTPUT_MASK = (1 << OUTPUT_BITS) - 1
_EXAMPLES = 1000


def python_name(name: str) -> str:
    """A C++ name as Python can spell it: `lambda` is `lambda_`."""
    return name + "_" if keyword.iskeyword(name) else name


@functools.cache
def _record_type(names: tuple[str, ...]) -> Any:
    fields: Any = collections.namedtuple("Outputs", map(python_name, names), rename=True)  # type: ignore[misc]
    members = {"__slots__": (), "__reduce__": lambda self: (record, (names, tuple(self)))}
    return type("Outputs", (fields,), members)


def record(names: tuple[str, ...], values: Sequence[Any]) -> Any:
    """A task's value: its one output, a named tuple of several, or None."""
    if len(names) > 1:
        return _record_type(names)(*values)
    return values[0] if names else None


def take(items: Sequence[Any], rows: Rows) -> Any:
    return items[rows] if isinstance(rows, slice) else [items[row] for row in rows.tolist()]


@dataclass(slots=True)
class Outputs:
    """Array results, by output."""

    names: tuple[str, ...]
    arrays: tuple[Arrays, ...]

    def __getitem__(self, rows: Rows) -> Outputs:
        return Outputs(self.names, tuple(arrays[rows] for arrays in self.arrays))

    @property
    def nbytes(self) -> int:
        return sum(arrays.nbytes for arrays in self.arrays)

    def select(self, output: int) -> Outputs:
        one = slice(output - 1, output)
        return Outputs(self.names[one], self.arrays[one]) if output else self

    def value(self, row: int, output: int = 0) -> Any:
        if output or len(self.arrays) == 1:
            return self.arrays[output - 1].value(row)
        return record(self.names, [arrays.value(row) for arrays in self.arrays])

    def detached(self) -> Outputs:
        return Outputs(self.names, tuple(arrays.detached() for arrays in self.arrays))


@dataclass(slots=True)
class Objects:
    """Python results: atoms and packed objects."""

    items: list[Any]

    def __getitem__(self, rows: Rows) -> Objects:
        return Objects(take(self.items, rows))

    @property
    def nbytes(self) -> int:
        """An estimate, from a sample."""
        sample = self.items[:: len(self.items) // 16 + 1]
        return sum(map(size_of, sample)) * len(self.items) // max(len(sample), 1)

    def select(self, output: int) -> Objects:
        return self

    def value(self, row: int, output: int = 0) -> Any:
        try:
            return unpack(self.items[row])
        except Exception as error:
            error.add_note(
                "A task returned this value, but it can't be unpickled here. Make its class "
                "importable where it is read, or return plain data."
            )
            raise

    def detached(self) -> Objects:
        return self


def size_of(item: Any) -> int:
    """Roughly the memory behind an atom, a packed object or a snapshot."""
    if type(item) is Packed:
        return 128 + item.nbytes
    if type(item) is tuple:
        return 128 + len(item[1])
    return 48 + len(item) if isinstance(item, str | bytes) else 32 + getattr(item, "nbytes", 0)


class Failure:
    """Why some calls have no value. An exception from a worker is unpacked when first needed."""

    unobserved: Unobserved | None = None  # Counts it, until something looks at it.

    def __init__(self, error: BaseException | Packed, summary: str = "") -> None:
        self._error = error
        self.summary = summary or f"{type(error).__name__}: {error}"
        self.root: Failure = self
        self.call = ""  # Such as "fit[7]".
        self.cancelled = False
        self._traceback: TracebackType | None = None

    def of_dependent(self, task: str) -> Failure:
        root = self.root
        message = f"{task} was skipped: it needs {root.call}, which ended with {root.summary}"
        failure = Failure(DependencyFailed(message))
        failure.root = root
        return failure

    def __getitem__(self, rows: Rows) -> Failure:
        return self

    def peek(self) -> BaseException:
        """The exception, without counting as a look at it."""
        if isinstance(self._error, Packed):
            try:
                self._error = unpack(self._error)
                self._traceback = self._error.__traceback__
            except Exception as problem:
                self._error = Error(f"{self.summary} (it can't be unpickled here: {problem!r})")
        assert isinstance(self._error, BaseException)
        if self.root is not self:
            self._error.__cause__ = self.root.peek()
        return self._error

    def observe(self) -> None:
        if (tally := vars(self.root).pop("unobserved", None)) is not None:
            tally.remove(self.root)

    def error(self) -> BaseException:
        self.observe()
        return self.peek()

    def value(self, row: int = 0, output: int = 0) -> Any:
        raise self.error().with_traceback(self._traceback)  # Else it grows with each raise.


class Unobserved:
    """Counts the failures that nothing has looked at, and keeps only the first few."""

    def __init__(self) -> None:
        self.examples: dict[Failure, None] = {}
        self._added = self._removed = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._added - self._removed

    def add(self, failure: Failure) -> None:
        failure.unobserved = self
        self._added += 1
        if len(self.examples) < _EXAMPLES:
            self.examples[failure] = None

    def remove(self, failure: Failure) -> None:
        with self._lock:
            self._removed += 1
        self.examples.pop(failure, None)


Values: TypeAlias = Outputs | Objects


def assemble(count: int, pieces: Sequence[tuple[Rows, Values]], stack: bool) -> Any:
    """The whole result of `count` calls: stacked arrays if asked and possible, else a list."""
    outputs = [(rows, values) for rows, values in pieces if isinstance(values, Outputs)]
    if stack and outputs and len(outputs) == len(pieces):
        names = outputs[0][1].names
        if names and all(_alike(values.names, names) for _, values in outputs):
            stacks = [
                _stack(count, [(rows, values.arrays[output]) for rows, values in outputs])
                for output in range(len(names))
            ]
            return record(names, stacks)
    return _list(count, pieces)


def _alike(names: tuple[str, ...], others: tuple[str, ...]) -> bool:
    return names == others or len(names) == len(others) == 1


def _stack(count: int, pieces: Sequence[tuple[Rows, Arrays]]) -> Any:
    shapes = {shape for _, arrays in pieces for shape in arrays.shapes}
    if len(shapes) > 1:
        return _list(count, pieces)
    if count == 1:
        return np.asarray(pieces[0][1].value(0))[np.newaxis]
    dtype = np.result_type(*{arrays.dtype for _, arrays in pieces})
    stack = np.empty((count, *shapes.pop()), dtype)
    copy_all([(stack[rows], each.stack) for rows, each in pieces if isinstance(rows, slice)])
    for rows, arrays in pieces:
        if not isinstance(rows, slice):
            stack[rows] = arrays.stack
    return stack


def _list(count: int, pieces: Sequence[tuple[Rows, Values | Arrays]]) -> list[Any]:
    result: list[Any] = [None] * count
    for rows, values in pieces:
        if isinstance(values, Objects) and Packed not in set(map(type, values.items)):
            items = values.items
        else:
            size = len(range(count)[rows] if isinstance(rows, slice) else rows)
            items = [values.value(row) for row in range(size)]
        if isinstance(rows, slice):
            result[rows] = items
        else:
            for row, item in zip(rows.tolist(), items, strict=True):
                result[row] = item
    return result
