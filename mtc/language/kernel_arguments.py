"""Captures a kernel's arguments: one at a time for calls, a column at a time for maps."""

from __future__ import annotations

import abc
import weakref
from typing import Any

import numpy as np

from mtc.language.functions import FunctionTask
from mtc.language.future import Future, OneValue
from mtc.language.future_array import FutureArray, gather
from mtc.language.intake import Intake
from mtc.model.arrays import Arrays, Snapshot, Snapshots, raw_bytes
from mtc.model.batch import Column, Constant
from mtc.model.blobs import BLOB_BYTES, Blob
from mtc.model.convert import Converter
from mtc.model.copying import same_bytes
from mtc.model.indexing import ints
from mtc.model.program import Parameter

_RECENT_ARRAYS = 8
_WORTH_COMPARING = 64
_as_array = FunctionTask(lambda items: np.array(items), "builtin", {})


class Held:
    """An argument that is already captured: a snapshot, or a future that must stay alive."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Argument(abc.ABC):
    """One parameter that callers pass."""

    def __init__(self, kernel_name: str, parameter: Parameter) -> None:
        self._converter = Converter(kernel_name, parameter)
        self._dtype = parameter.dtype.base
        self._subject = f"{kernel_name}: argument '{parameter.name}'"
        self._saw_future = False

    @abc.abstractmethod
    def quick_check(self, name: str) -> str:
        """`X if Y` in Python source, which spares most calls the call of `take`; or nothing."""

    @abc.abstractmethod
    def literal(self, value: Any) -> Any: ...

    @abc.abstractmethod
    def build(self, cells: list[Any]) -> Column: ...

    @abc.abstractmethod
    def _whole_column(self, rows: Any) -> Any:
        """A map's values converted at once, or None if they must be taken one by one."""

    def _range(self, rows: range) -> np.ndarray:
        """In the parameter's own type where its ends fit, which spares checking every value."""
        limits = np.iinfo(self._dtype) if self._dtype.kind in "iu" else None
        fits = limits and all(limits.min <= end <= limits.max for end in (rows.start, rows.stop))
        return np.arange(rows.start, rows.stop, rows.step, dtype=self._dtype if fits else None)

    def fix(self, value: Any) -> Any:
        """Capture a value for `partial`."""
        futures = self._futures_in(value)
        if futures is None or futures._intake.closed:
            return self.literal(value if futures is None else futures.result())
        return _one_future(futures)

    def row(self, value: Any) -> Any:
        """One call's argument, captured now for a map that is made later."""
        return value.copy() if isinstance(value, np.ndarray | np.void | list | dict) else value

    def take(self, value: Any, intake: Intake) -> Any:
        """The cell for one call: a literal, or a `Held` future."""
        futures = self._futures_in(value)
        if futures is None or futures._intake is not intake:
            return self.literal(value if futures is None else futures.result())
        self._saw_future = True
        return Held(_one_future(futures))

    def _futures_in(self, value: Any) -> Future | FutureArray | None:
        kinds = set(map(type, value)) if isinstance(value, list | tuple) else ()
        if any(map(_is_future_type, kinds)):
            value = gather(value) if all(map(_is_future_type, kinds)) else _as_array(value)
        if not isinstance(value, Future | FutureArray):
            return None
        self._refuse_several(type(value) if isinstance(value, Future) else value._kind)
        return value

    def _refuse_several(self, kind: type[Future]) -> None:
        if not issubclass(kind, OneValue):
            choices = " or ".join(f"[{name!r}]" for name in kind._outputs)
            raise TypeError(f"{self._subject} got several outputs; pick one with {choices}")

    def repeated(self, value: Any, count: int, intake: Intake, held: list[Any]) -> Column:
        held.append(cell := self.take(value, intake))
        if type(cell) is Held:
            return Column(Constant(None), np.broadcast_to(cell.value._ref, count))
        return Column(Constant(cell))

    def column(self, rows: Any, intake: Intake, held: list[Any]) -> Column:
        """Capture a column of a map. Futures that must outlive this go into `held`."""
        if isinstance(rows, FutureArray):
            self._refuse_several(rows._kind)
            if rows._intake is intake:
                return Column(Constant(None), rows._refs())
            rows = rows.result()
        if isinstance(rows, range):
            rows = self._range(rows)
        if isinstance(rows, np.ndarray) and rows.dtype.kind == "O":
            rows = rows.tolist()
        if not len(rows):
            return Column(Constant(None))
        if (values := self._whole_column(rows)) is not None:
            return Column(values)
        held.append(cells := [self.take(row, intake) for row in rows])
        return self.build(cells)


def _one_future(futures: Future | FutureArray) -> Future:
    return futures if isinstance(futures, Future) else futures._whole()


def _all_same(cells: list[Any]) -> bool:
    """Zeros don't count, since 0.0 equals -0.0."""
    first = cells[0]
    return first is cells[-1] and bool(first) and cells.count(first) == len(cells)


def _is_future_type(kind: type) -> bool:
    return issubclass(kind, Future | FutureArray)


class ScalarArgument(Argument):
    def __init__(self, kernel_name: str, parameter: Parameter) -> None:
        super().__init__(kernel_name, parameter)
        kind = parameter.dtype.kind
        self._number: Any = {"f": float, "i": int, "u": int}.get(kind)
        if self._number:
            limits: Any = (np.finfo if kind == "f" else np.iinfo)(self._dtype)
            self._low, self._high = self._number(limits.min), self._number(limits.max)

    def quick_check(self, name: str) -> str:
        if not self._number:
            return f"{name} if _mtc_type({name}) is _mtc_bool" if self._dtype.kind == "b" else ""
        right = (
            "_mtc_isinstance({}, _mtc_float)"
            if self._number is float
            else "_mtc_type({}) is _mtc_int"
        )
        return f"{name} if {right.format(name)} and {self._low!r} <= {name} <= {self._high!r}"

    def take(self, value: Any, intake: Intake) -> Any:
        if self._number and isinstance(value, _QUICK[self._number]):
            number = value.item() if isinstance(value, np.generic) else value
            if self._low <= number <= self._high:
                return self._number(number)
        return super().take(value, intake)

    def literal(self, value: Any) -> Any:
        return self._converter.scalar(value)

    def build(self, cells: list[Any]) -> Column:
        if not self._saw_future:
            return Column(self._literal_column(cells))
        refs = ints([cell.value._ref if type(cell) is Held else -1 for cell in cells])
        blank = np.zeros((), self._converter.parameter.dtype)
        cells = [blank if type(cell) is Held else cell for cell in cells]
        return Column(self._literal_column(cells), refs if refs.max() >= 0 else None)

    def _literal_column(self, cells: list[Any]) -> Any:
        if self._converter.parameter.dtype.kind == "V":
            return np.array(cells, self._dtype)
        if len(cells) > _WORTH_COMPARING and _all_same(cells):
            return np.full(len(cells), cells[0], self._dtype)
        return np.fromiter(cells, self._dtype, len(cells))

    def _whole_column(self, rows: Any) -> Any:
        if isinstance(rows, list):
            kinds = set(map(type, rows))
            if self._dtype.names or any(map(_is_future_type, kinds)) or _mixes_numbers(kinds):
                return None  # Row by row, where a float would round the ints beside it.
        values = self._converter.scalars(rows)
        shared = isinstance(rows, np.ndarray) and np.may_share_memory(values, rows)
        return values.copy() if shared else values


def _mixes_numbers(kinds: set[type]) -> bool:
    """Whether NumPy would make floats of integers: beside floats, or of both signs."""
    letters = {np.dtype(kind).kind for kind in kinds if issubclass(kind, int | float | np.number)}
    return len(letters - {"b"}) > 1


_QUICK = {float: (int, float, np.floating, np.integer), int: (int, np.integer)}


class ArrayArgument(Argument):
    """Its cells are snapshots, the references of futures, or held futures."""

    def __init__(self, kernel_name: str, parameter: Parameter) -> None:
        super().__init__(kernel_name, parameter)
        self._plain = not parameter.dtype.shape and "void" not in parameter.type_name
        self._recent: dict[int, Snapshot] = {}
        self._blobs: weakref.WeakValueDictionary[int, Blob] = weakref.WeakValueDictionary()
        self._last_large: list[Any] = []

    def quick_check(self, name: str) -> str:
        ours = f"_mtc_isinstance({name}, _mtc_OneValue) and {name}._intake is _mtc_intake"
        return f"{name}._ref if {ours}"

    def fix(self, value: Any) -> Any:
        fixed = super().fix(value)
        return Held(fixed) if type(fixed) is tuple else fixed

    def row(self, value: Any) -> Any:
        return value if isinstance(value, Future) else self.fix(value)

    def take(self, value: Any, intake: Intake) -> Any:
        if type(value) is Held:
            return value.value
        return self.literal(value) if type(value) is np.ndarray else super().take(value, intake)

    def literal(self, value: Any) -> Snapshot:
        ready = self._plain and type(value) is np.ndarray and value.dtype == self._dtype
        array = value if ready else self._converter.array(value)
        if array.nbytes >= BLOB_BYTES:
            return array.shape, self._blob(value, raw_bytes(array))
        snapshot, key = (array.shape, array.tobytes()), id(value)
        recent = self._recent
        if (earlier := recent.get(key)) == snapshot:
            return earlier
        if len(recent) >= _RECENT_ARRAYS:
            recent.clear()
        recent[key] = snapshot
        return snapshot

    def _blob(self, value: Any, data: np.ndarray) -> Blob:
        blob = self._blobs.get(id(value))
        if blob is None or not same_bytes(blob.view, data):
            blob = self._blobs[id(value)] = Blob.of(data)
        if isinstance(value, np.ndarray):
            # While the array lives it may be passed again, and devices have this blob already.
            self._last_large.clear()
            last = self._last_large = [blob]
            last.append(weakref.ref(value, lambda _, last=last: last.clear()))  # type: ignore[misc]
        return blob

    def build(self, cells: list[Any]) -> Column:
        kinds = set(map(type, cells))
        if kinds == {int}:
            return Column(Constant(None), np.fromiter(cells, np.int64, len(cells)))
        if kinds == {tuple}:
            different = len(set(map(id, cells)))
            if different == 1:
                return Column(Constant(cells[0]))
            # Joined now, they are one object to cut, send and lay out. Repeats stay stored once.
            small = different == len(cells) and Blob not in {type(data) for _, data in cells}
            return Column(Snapshots.of_snapshots(self._dtype, cells) if small else cells)
        refs = [
            cell if type(cell) is int else cell.value._ref if type(cell) is Held else -1
            for cell in cells
        ]
        return Column([cell if type(cell) is tuple else None for cell in cells], ints(refs))

    def _whole_column(self, rows: Any) -> Any:
        return None if isinstance(rows, list) else Arrays.of_rows(self._converter.arrays(rows))
