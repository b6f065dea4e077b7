"""The value that one call will have."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from mtc.language.intake import Intake
from mtc.model.indexing import Ints, ints
from mtc.model.values import OUTPUT_BITS, OUTPUT_MASK, Failure, Values, python_name

if TYPE_CHECKING:
    from mtc.language.future_array import FutureArray


class Future:
    """Pass it to another call to make a dependency. Dropping it frees its value."""

    __slots__ = ("_intake", "_ref")
    _intake: Intake
    _ref: int
    # Each task has a subclass with these, so that a future needs no more than two slots.
    _task_name: ClassVar[str] = ""
    _outputs: ClassVar[tuple[str, ...]] = ()  # Of a kernel.
    _stacks: ClassVar[bool] = False  # Whether many such values make one array.

    def __del__(self) -> None:
        self._intake.dropped.append(self._ref)

    def _ids(self) -> Ints:
        return ints([self._ref >> OUTPUT_BITS])

    def _mark_used(self) -> None:
        pass

    def _wait(self, timeout: float | None) -> tuple[Values | Failure, int]:
        intake, call = self._intake, self._ref >> OUTPUT_BITS
        if intake.find(call) is None:
            intake.sink.wait(slice(call, call + 1), timeout)
        if (found := intake.find(call)) is None:
            raise TimeoutError(f"{self._task_name} did not finish within {timeout} s")
        return found

    def _failure(self) -> Failure | None:
        found = self._intake.find(self._ref >> OUTPUT_BITS)
        return found[0] if found and isinstance(found[0], Failure) else None

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the value, and return a copy of it. Raises the call's error if it failed."""
        values, row = self._intake.find(self._ref >> OUTPUT_BITS) or self._wait(timeout)
        return values.value(row, self._ref & OUTPUT_MASK)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait, and return the call's error or None. Raises `CancelledError` if cancelled."""
        self._mark_used()
        values, _ = self._wait(timeout)
        if not isinstance(values, Failure):
            return None
        return values.value() if values.cancelled else values.error()

    def done(self) -> bool:
        return self._intake.find(self._ref >> OUTPUT_BITS) is not None

    def cancel(self) -> bool:
        """Cancel the call unless it is on a device or done. Its dependents then fail."""
        self._mark_used()
        if not self.done():
            self._intake.sink.cancel(self._ids())
        return self.cancelled()

    def cancelled(self) -> bool:
        return (failure := self._failure()) is not None and failure.cancelled

    def add_done_callback(self, callback: Callable[[Future], object]) -> None:
        """Call `callback(self)` when done: now if it is, else later on a thread of the engine."""
        if self.done():
            run_callback(callback, self)
        else:
            self._intake.sink.watch(self._ids(), lambda _: run_callback(callback, self))

    def __await__(self) -> Generator[Any, None, Any]:
        if not self.done():
            yield from settling(self._intake, self._ids())
        return self.result()

    def __getitem__(self, key: Any) -> Future:
        """A future of one output of a kernel, or of one item of the value."""
        self._mark_used()
        if output := output_number(type(self), key):
            return part_of(self, self._intake, self._ref | output, single_kind(type(self), output))
        from mtc.language.parts import item_of

        return item_of(self, key)

    def __iter__(self) -> Iterator[Future]:
        if len(self._outputs) < 2:
            raise TypeError("A future can't be iterated: use future.rows(n) or future.result().")
        return (self[name] for name in self._outputs)

    def rows(self, count: int) -> FutureArray:
        """The value's `count` rows, as futures."""
        from mtc.language.parts import rows_of

        return rows_of(self, count)

    def __eq__(self, other: object) -> bool:
        """Each look into a `FutureArray` makes a new object for the same call."""
        return isinstance(other, Future) and (self._intake, self._ref) == (
            other._intake,
            other._ref,
        )

    def __hash__(self) -> int:
        return self._ref >> OUTPUT_BITS

    def __reduce__(self) -> Any:
        raise TypeError(
            "A future can't be pickled or captured: pass it to the task as an argument."
        )

    def __copy__(self) -> Future:
        return self

    def __deepcopy__(self, memo: Any) -> Future:
        return self

    def __repr__(self) -> str:
        state = "done" if self.done() else "pending"
        if failure := self._failure():
            state = "cancelled" if failure.cancelled else f"failed with {failure.summary[:200]}"
        return f"<Future of {self._task_name}: {state}>"


class OneValue(Future):
    """A future that a kernel can take as it is, unlike one of several outputs."""

    __slots__ = ()


def settling(intake: Intake, call: Ints) -> Generator[Any, None, Any]:
    """Suspend the running coroutine until one call is settled."""
    import asyncio

    loop, finished = asyncio.get_running_loop(), asyncio.Event()

    def notify(_: int) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended, and nobody waits.
            loop.call_soon_threadsafe(finished.set)

    intake.sink.watch(call, notify, in_engine=True)
    if intake.sink.is_own_thread():
        intake.sink.about_to_block()
    return finished.wait().__await__()


def run_callback(callback: Callable[[Future], object], future: Future) -> None:
    try:
        callback(future)
    except Exception:
        import logging

        logging.getLogger("mtc").exception("A callback of %r raised", future)


def _changed_in_place(base: type[Future]) -> dict[str, Any]:
    """Members for futures of `inout` calls, which notice when they are dropped unread."""

    def _mark_used(self: Any) -> None:
        self._used = True

    def result(self: Any, timeout: float | None = None) -> Any:
        self._used = True
        return base.result(self, timeout)

    def __del__(self: Any) -> None:
        if hasattr(self, "_used"):
            self._intake.dropped.append(self._ref)
        else:
            self._intake.dropped_unread[self._task_name].append(self._ref)

    return {"__slots__": ("_used",), "_mark_used": _mark_used, "result": result, "__del__": __del__}


@functools.lru_cache(1024)
def future_kind(
    name: str, outputs: tuple[str, ...] = (), stacks: bool = False, inout: bool = False
) -> type[Future]:
    base = Future if len(outputs) > 1 else OneValue
    members = {"__slots__": (), "_task_name": name, "_outputs": outputs, "_stacks": stacks}
    return type("Future", (base,), members | (_changed_in_place(base) if inout else {}))


def single_kind(kind: type[Future], output: int) -> type[Future]:
    return future_kind(f"{kind._task_name}[{kind._outputs[output - 1]!r}]", stacks=True)


@functools.lru_cache(1024)
def _borrowing(kind: Any) -> type[Future]:
    return type("Future", (kind,), {"__slots__": ("_owner",), "__del__": lambda self: None})


def part_of(owner: object, intake: Intake, ref: int, kind: Any) -> Future:
    """A future for a call that `owner` keeps alive."""
    part: Any = object.__new__(_borrowing(kind))
    part._intake, part._ref, part._owner = intake, ref, owner
    return part


def output_number(kind: type[Future], key: Any) -> int:
    """The kernel's output that `key` names, counting from 1; or 0 if it is an index into one."""
    outputs = kind._outputs
    if outputs and isinstance(key, str):
        for number, name in enumerate(outputs, 1):
            if key in (name, python_name(name)):
                return number
        raise KeyError(f"{kind._task_name} has no output {key!r}; it has {', '.join(outputs)}")
    return range(1, len(outputs) + 1)[key] if len(outputs) > 1 and isinstance(key, int) else 0
