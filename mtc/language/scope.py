"""Which engine a call goes to, and under which stage's name."""

from __future__ import annotations

import contextlib
import ctypes
import os
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import mtc
from mtc.language.future import Future
from mtc.language.intake import REF_STEP, Form, Intake
from mtc.model.atoms import plain

AnyFuture = TypeVar("AnyFuture", bound=Future)
_new = object.__new__
# A future refers only to its engine, so the garbage collector has no cycle to find through it.
# Left in the collector's care, a million futures cost more in full collections than in all else.
_untrack = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


class Scope:
    """An engine and a stage, looked up once and then cached for each thread."""

    __slots__ = ("__weakref__", "current", "intake", "rows", "stage")

    def __init__(
        self, intake: Intake, stage: str, rows: dict[Form, list[Any]] | None = None
    ) -> None:
        self.intake = intake
        self.stage = stage
        self.rows = {} if rows is None else rows
        self.current = True

    def add(self, form: Form, row: tuple[Any, ...], kind: type[AnyFuture]) -> AnyFuture:
        """Append one call. Every call comes through here, so it does as little as it can."""
        intake = self.intake
        with intake.lock:
            cells = self.rows.get(form) or intake.open_rows(form, self.stage, self.rows)
            # No function calls from here on, so that Ctrl-C can't land in mid-row.
            ref = intake.next_ref
            intake.next_ref = ref + REF_STEP
            cells += row
            cells += (ref,)
        future = _new(kind)
        future._intake = intake
        future._ref = ref
        _untrack(future)
        if ref >= intake.pause_at:
            intake.sink.catch_up()
        return future


_STALE = _new(Scope)
_STALE.current = False

cached_scope: ContextVar[Scope] = ContextVar("mtc_scope", default=_STALE)
_chosen: ContextVar[Intake | None] = ContextVar("mtc_intake", default=None)
_stage: ContextVar[str] = ContextVar("mtc_stage", default="")
_running: list[Intake] = []
_scopes: weakref.WeakSet[Scope] = weakref.WeakSet()


def active_intake() -> Intake | None:
    """That of the engine which this thread started, else of the last that any thread started."""
    chosen = _chosen.get()
    return chosen if chosen in _running else next(reversed(_running), None)


def current_scope() -> Scope:
    scope = cached_scope.get()
    if not scope.current:
        if (chosen := _chosen.get()) and chosen.closed and chosen.sink.is_own_thread():
            raise RuntimeError("The engine that ran this flow or callback has been closed.")
        while (intake := active_intake()) is None:
            mtc.current_engine()
        scope = Scope(intake, _stage.get())
        _scopes.add(scope)
        cached_scope.set(scope)
    return scope


def _forget_scopes() -> None:
    for scope in list(_scopes):
        scope.current = False


def activate(intake: Intake, default: bool) -> None:
    if default:
        _running.insert(0, intake)
    else:
        _running.append(intake)
        _chosen.set(intake)
    _forget_scopes()


def deactivate(intake: Intake) -> None:
    if intake in _running:
        _running.remove(intake)
    _forget_scopes()


def adopt(intake: Intake, stage_name: str) -> None:
    """Send this thread's calls to an engine, under a stage: flows and callbacks do this."""
    if _chosen.get() is not intake or _stage.get() != stage_name:
        _chosen.set(intake)
        _stage.set(stage_name)
        cached_scope.set(_STALE)


@contextlib.contextmanager
def choosing(intake: Intake) -> Iterator[None]:
    outer, scope = _chosen.get(), cached_scope.get()
    _chosen.set(intake)
    if not (scope.current and scope.intake is intake):
        cached_scope.set(_STALE)
    try:
        yield
    finally:
        _chosen.set(outer)
        if scope.current and scope.intake is not intake:
            cached_scope.set(scope)


@contextlib.contextmanager
def stage(name: str) -> Iterator[None]:
    """Label the calls made inside the block, for the report. Nested names are joined by "/"."""
    if not isinstance(name, str):
        raise TypeError(f"A stage's name must be text, not {name!r}")
    outer, name = _stage.get(), plain(name)
    _stage.set(f"{outer}/{name}" if outer else name)
    cached_scope.set(_STALE)
    try:
        yield
    finally:
        _stage.set(outer)
        cached_scope.set(_STALE)


def _leave_parents_engines() -> None:
    _running.clear()
    _forget_scopes()


os.register_at_fork(after_in_child=_leave_parents_engines)
