"""The values that many calls will have."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtc.language.future import Future, future_kind, output_number, part_of, settling, single_kind
from mtc.language.intake import Intake
from mtc.language.scope import Scope, current_scope
from mtc.model.batch import Column, Many
from mtc.model.indexing import NO_IDS, Ints, Rows, as_slice, is_uniform, run_of
from mtc.model.task import Task
from mtc.model.values import OUTPUT_BITS, OUTPUT_MASK, Failure, assemble, record

if TYPE_CHECKING:
    from mtc.language.base import TaskBase


class _Hold:
    """Keeps the calls of one map alive."""

    def __init__(self, intake: Intake, ids: Ints, inout_name: str | None) -> None:
        self._intake, self._ids = intake, ids
        self.unread_inout = inout_name

    def __del__(self) -> None:
        if self.unread_inout and len(self._ids):
            self._intake.unread_maps.append((self.unread_inout, self._ids))
        else:
            self._intake.dropped_maps.append(self._ids)


class FutureArray:
    """A sequence of futures, stored as a column."""

    def __init__(
        self,
        intake: Intake,
        ids: Ints,
        outputs: int | Ints,
        kind: type[Future],
        owner: Any,
        empty: Callable[[], Any] = list,
    ) -> None:
        self._intake = intake
        self._ids = ids
        self._rows: Rows = ids  # The same, as a slice if they are known to be consecutive.
        self._outputs = outputs
        self._kind = kind
        self._owner = owner  # Whatever keeps the calls alive.
        self._empty = empty  # Makes the result if there are no rows.
        self._collected: Future | None = None

    def _mark_used(self) -> None:
        if isinstance(self._owner, _Hold):
            self._owner.unread_inout = None

    def _refs(self) -> Ints:
        self._mark_used()
        return self._ids << OUTPUT_BITS | self._outputs

    def _whole(self) -> Future:
        """One future for the whole result, so that each consumer needs one edge."""
        if self._collected is None or self._collected.cancelled():
            name, stacks = self._kind._task_name, self._kind._stacks
            task = Task(name, "collect", "collect", "", self._empty if not len(self) else stacks)
            scope = Scope(self._intake, "")
            calls = submit_map(
                scope, task, 1, [Column(Many(self._refs()), nested=True)], (), future_kind(name)
            )
            self._collected = calls[0]
        return self._collected

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[Future]:
        for start in range(0, len(self), 4096):
            for ref in self[start : start + 4096]._refs().tolist():
                yield part_of(self._owner, self._intake, ref, self._kind)

    def __getitem__(self, key: Any) -> Any:
        """`[i]` is a `Future`. A slice, index array or output's name gives a `FutureArray`."""
        self._mark_used()
        intake, outputs, kind = self._intake, self._outputs, self._kind
        if isinstance(key, str):
            return self._named(key)
        if isinstance(key, int | np.integer):
            output = outputs if isinstance(outputs, int) else outputs.item(key)
            return part_of(self._owner, intake, self._ids.item(key) << OUTPUT_BITS | output, kind)
        if not isinstance(key, slice):
            key = np.asarray(key) if len(key) else NO_IDS
            if key.ndim != 1 or key.dtype.kind not in "iub":
                raise IndexError("A FutureArray's index array must be one row of ints or bools")
        outputs = outputs if isinstance(outputs, int) else outputs[key]
        return FutureArray(intake, self._ids[key], outputs, kind, self._owner, self._empty)

    def _named(self, key: str) -> FutureArray:
        if output := output_number(self._kind, key):
            empty, several = self._empty, len(self._kind._outputs) > 1
            one = (lambda: empty()[output - 1]) if several else empty
            kind = single_kind(self._kind, output)
            return FutureArray(self._intake, self._ids, output, kind, self._owner, one)
        from mtc.language.parts import items_of

        return items_of(self, key)

    def _failures(self, timeout: float | None) -> dict[int, Failure]:
        self._mark_used()
        if not self._intake.sink.wait(self._rows, timeout):
            raise TimeoutError(f"{self._kind._task_name} did not finish within {timeout} s")
        failures = self._intake.sink.store.failures(self._rows)
        for failure in failures.values():
            failure.observe()
        return failures

    def result(self, timeout: float | None = None) -> Any:
        """Wait for every row. Raises the first failed row's error.

        Kernels give a stacked array, a named tuple of them for several outputs, or a list if the
        rows' shapes differ. Other tasks give a list.
        """
        for failure in self._failures(timeout).values():
            failure.value()
        if not len(self):
            return self._empty()
        pieces = self._intake.sink.store.resolve(self._rows, self._outputs)
        return assemble(len(self), pieces, self._kind._stacks)

    def exceptions(self, timeout: float | None = None) -> dict[int, BaseException]:
        """Wait for every row, and return the errors by row."""
        return {row: failure.error() for row, failure in self._failures(timeout).items()}

    def done(self) -> bool:
        return bool(self._intake.sink.store.settled(self._ids).all())

    def cancel(self) -> bool:
        """Cancel the rows that are not on a device or done. True if all are now cancelled."""
        self._mark_used()
        self._intake.sink.cancel(self._ids)
        failures = self._intake.sink.store.failures(self._ids).values()
        return sum(failure.cancelled for failure in failures) == len(self)

    def reduce(self, task: TaskBase) -> Future:
        """Combine the rows pairwise with `task`, in a tree that depends on their number alone."""
        if not len(self):
            raise ValueError("An empty FutureArray can't be reduced")
        level = self
        while len(level) > 1:
            paired = len(level) // 2 * 2
            combined = task.map(level[0:paired:2], level[1:paired:2])
            level = combined if paired == len(level) else _chain(combined, level[paired:])
        return level[0]

    def __await__(self) -> Any:
        store = self._intake.sink.store
        while len(open_ids := self._ids[~store.settled(self._ids)]):
            yield from settling(self._intake, open_ids[-1:])  # The last tends to finish last.
        return self.result()

    def __reduce__(self) -> Any:
        raise TypeError("A FutureArray can't be pickled or captured: pass it as an argument.")

    def __repr__(self) -> str:
        done = np.count_nonzero(self._intake.sink.store.settled(self._ids))
        return f"<FutureArray of {self._kind._task_name}: {done:,} of {len(self):,} done>"


def _chain(first: FutureArray, second: FutureArray) -> FutureArray:
    refs = np.concatenate([first._refs(), second._refs()])
    return _of_refs(first._intake, refs, first._kind, (first, second))


def _of_refs(intake: Intake, refs: Ints, kind: type[Future], owner: Any) -> FutureArray:
    outputs = refs & OUTPUT_MASK
    uniform = not len(refs) or is_uniform(outputs)
    chosen = (outputs.item(0) if len(refs) else 0) if uniform else outputs
    futures = FutureArray(intake, refs >> OUTPUT_BITS, chosen, kind, owner)
    futures._rows = as_slice(futures._ids) if uniform else futures._ids
    return futures


def gather(futures: Iterable[Future | FutureArray]) -> FutureArray:
    """One `FutureArray` with a row for each of these futures."""
    if isinstance(futures, FutureArray):
        return futures
    items: list[Any] = list(futures)
    kinds: set[Any] = set(map(type, items))
    if FutureArray in kinds:
        return gather(item._whole() if isinstance(item, FutureArray) else item for item in items)
    for kind in kinds:
        if not issubclass(kind, Future):
            raise TypeError(f"gather takes mtc futures, not {kind.__name__}")
    intakes = set(map(operator.attrgetter("_intake"), items)) or {current_scope().intake}
    if len(intakes) > 1:
        raise ValueError("gather takes the futures of one engine; use result() on the others")
    if any(hasattr(kind, "_used") for kind in kinds):
        for item in items:
            item._mark_used()
    names = {kind._outputs for kind in kinds}
    kind = future_kind(
        ", ".join(sorted({kind._task_name for kind in kinds})[:3]),
        names.pop() if len(names) == 1 else (),
        all(kind._stacks for kind in kinds),
    )
    refs = np.fromiter(map(operator.attrgetter("_ref"), items), np.int64, len(items))
    return _of_refs(intakes.pop(), refs, kind, items)


def submit_map(
    scope: Scope,
    task: Task,
    count: int,
    columns: Sequence[Column],
    keywords: Sequence[str],
    kind: type[Future],
    empty: Callable[[], Any] = list,
) -> FutureArray:
    intake = scope.intake
    ids = intake.add_columns(task, count, columns, keywords, scope.stage)
    hold = _Hold(intake, ids, task.name if task.changes_argument else None)
    if intake.next_ref > intake.pause_at:
        intake.sink.catch_up()
    futures = FutureArray(intake, ids, 0, kind, hold, empty)
    futures._rows = run_of(ids)
    return futures


def empty_outputs(names: tuple[str, ...], dtypes: Sequence[np.dtype[Any]]) -> Callable[[], Any]:
    return lambda: record(names, [np.empty(0, dtype) for dtype in dtypes])
