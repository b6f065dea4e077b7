"""Runs a task or a workflow beside its reference, on the same inputs."""

from __future__ import annotations

import contextlib
import copy
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from mtc.engine.engine import Engine, current_engine
from mtc.language import functions
from mtc.language.base import TaskBase
from mtc.language.future_array import FutureArray
from mtc.model.errors import CompileError, SiteError
from mtc.model.values import python_name
from mtc.node.local import local_workers
from mtc.studies.arguments import bound_names, bound_values, described, matched_rows, row_of
from mtc.studies.compare.findings import RESULT, Comparison
from mtc.studies.compare.traces import Call, outcome, partners, traced
from mtc.studies.differences import Tolerance, gaps
from mtc.studies.hardware import private_engine
from mtc.studies.sweeps.matching import Matched

_FIRST_ROWS = 16
_CHUNK_BYTES = 1 << 26
_MOST_ROWS = 1 << 14


def compare(
    task: TaskBase | Callable[..., Any],
    reference: TaskBase | Callable[..., Any] | str,
    table: Any,
    *,
    tolerance: float | None = None,
    absolute: float = 0.0,
    seed: int | None = None,
) -> Comparison:
    """Find the first stage, call and element at which a task or workflow parts from a reference.

    A workflow is a flow, or a plain function that calls tasks. `reference` is a task, a workflow,
    a plain NumPy function, or another device: "cpu", "gpu" or "cuda:1". Floats may differ by
    `tolerance` times the largest magnitude in the reference's array, plus `absolute`; by default,
    half of their digits must match.
    """
    allowed = Tolerance(tolerance, absolute)
    allowed.check()
    subject = _as_task(task)
    ours = _Side(subject, matched_rows(subject, table, seed), current_engine())
    with _other_side(ours, reference) as (name, theirs):
        found = Comparison(subject.name, name, len(ours.matched))
        (_workflows if _is_flow(subject) else _tasks)(ours, theirs, allowed, found)
    return found


class _Side(NamedTuple):
    task: TaskBase
    matched: Matched
    engine: Engine

    def map(self, rows: slice) -> FutureArray:
        with self.engine.active():
            return self.task.map(**self._own(self.matched.arguments(rows)))

    def trace(self, row: int) -> Any:
        return traced(self.engine, self.task, self._own(row_of(self.matched, row)))

    def _own(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A flow's arguments aren't copied for it, and it may change them."""
        return copy.deepcopy(arguments) if _is_flow(self.task) else arguments


def _as_task(value: Any) -> TaskBase:
    if isinstance(value, TaskBase):
        return value
    if not callable(value):
        raise TypeError(f"compare takes a task or a function, not {value!r}")
    return functions.flow(value)


def _is_flow(task: TaskBase) -> bool:
    return isinstance(task, functions.FunctionTask) and task._template.family == "flow"


@contextlib.contextmanager
def _other_side(ours: _Side, reference: Any) -> Iterator[tuple[str, _Side]]:
    if not isinstance(reference, str):
        other = _as_task(reference)
        yield other.name, _with_same_inputs(ours, other)
        return
    if not (device := re.fullmatch(r"cpu|gpu|cuda:(\d+)", reference)):
        raise ValueError(
            f"A reference device is 'cpu', 'gpu' or such as 'cuda:1', not {reference!r}"
        )
    workers = local_workers(
        None, 0 if reference == "cpu" else [int(device[1] or 0)], None, "", False
    )
    task = ours.task if _is_flow(ours.task) else ours.task.options(on=None)
    with ours.engine.active(), contextlib.ExitStack() as stack:
        engine = private_engine(workers).start()
        stack.callback(engine.close, cancel=True)
        yield f"itself on {reference}", ours._replace(task=task, engine=engine)


def _with_same_inputs(ours: _Side, reference: TaskBase) -> _Side:
    """It gets the task's own columns and bound values, and what else it needs from the table."""
    own = bound_names(reference)
    wanted = {given.name for given in reference.inputs}

    def spelled(values: Mapping[str, Any]) -> dict[str, Any]:
        named = {name if name in wanted else python_name(name): v for name, v in values.items()}
        return {n: v for n, v in named.items() if n in wanted or reference.takes_any_keyword}

    columns = spelled(ours.matched.columns)
    shared = {
        n: v for n, v in spelled(bound_values(ours.task)).items() if n not in {*columns, *own}
    }
    reference = reference.partial(**shared)
    frame = ours.matched.frame
    frame = frame.drop(columns=list(ours.matched.headings.values())).assign(**columns)
    return _Side(reference, matched_rows(reference, frame), ours.engine)


def _tasks(ours: _Side, theirs: _Side, tolerance: Tolerance, found: Comparison) -> None:
    """Rows go in chunks, which grow as far as their results' size allows."""
    start, count = 0, _FIRST_ROWS
    while start < found.rows:
        rows, nbytes = slice(start, start + count), 0
        pairs = zip(ours.map(rows), theirs.map(rows), strict=True)
        for row, futures in enumerate(pairs, start):
            value, expected = map(outcome, futures)
            _raise_if_nothing_can_run(value, expected)
            between = list(gaps(value, expected, tolerance))
            nbytes += 8 * sum(gap.size for gap in between)
            found.note(row, RESULT, functools.partial(_describe, ours, row), between)
        start, count = rows.stop, min(max(count * _CHUNK_BYTES // max(nbytes, 1), 1), _MOST_ROWS)


def _workflows(ours: _Side, theirs: _Side, tolerance: Tolerance, found: Comparison) -> None:
    for row in range(found.rows):
        with theirs.trace(row) as (expected, other_calls):
            other_values = {call.id: outcome(call.future) for call in other_calls}
        with ours.trace(row) as (value, calls):
            _raise_if_nothing_can_run(value, expected)
            paired = partners(calls, other_calls if _is_flow(theirs.task) else [])
            for call in calls:
                if partner := paired.get(call.id):
                    between = gaps(outcome(call.future), other_values[partner.id], tolerance)
                    found.note(row, call.stage, call.describe, between)
                elif other_calls:
                    found.stage(call.stage).unpaired += 1
        _count_unpaired(other_calls, paired, found)
        whole = functools.partial(_describe, ours, row)
        for stage, parts in _returned_stages(value, expected).items():
            found.note(row, stage, whole, gaps(*parts, tolerance))


def _count_unpaired(calls: list[Call], paired: dict[int, Call], found: Comparison) -> None:
    used = {call.id for call in paired.values()}
    for call in calls:
        if call.id not in used:
            found.stage(call.stage).unpaired += 1


def _returned_stages(value: Any, expected: Any) -> dict[str, tuple[Any, Any]]:
    """A workflow that returns a dict names its stages, for a reference that makes no calls."""
    if isinstance(value, dict) and isinstance(expected, dict) and value.keys() == expected.keys():
        return {str(key): (value[key], expected[key]) for key in value}
    return {RESULT: (value, expected)}


def _describe(side: _Side, row: int) -> str:
    return described(side.task.name, row_of(side.matched, row))


def _raise_if_nothing_can_run(*outcomes: Any) -> None:
    for error in outcomes:
        if isinstance(error, CompileError | SiteError):
            raise error
