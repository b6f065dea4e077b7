"""The values with which a task is called: a table's rows, and what `partial` has bound."""

from __future__ import annotations

from typing import Any

import numpy as np

from mtc.language.base import TaskBase
from mtc.language.function_arguments import Fixed
from mtc.language.future import Future
from mtc.language.jit import JitTask
from mtc.language.kernel_arguments import Held
from mtc.language.kernels import KernelTask
from mtc.model.arrays import host_bytes
from mtc.model.values import python_name
from mtc.node.arguments import thaw
from mtc.studies.sweeps.errors import TableError
from mtc.studies.sweeps.matching import Matched, match


def matched_rows(task: TaskBase, table: Any, seed: int | None = None) -> Matched:
    matched = match(task, table, seed=seed)
    if not len(matched):
        raise TableError("the table has no rows, so there is nothing to run")
    return matched


def row_of(matched: Matched, row: int) -> dict[str, Any]:
    return {name: column[0] for name, column in matched.arguments(slice(row, row + 1)).items()}


def as_kernel(task: TaskBase) -> KernelTask | None:
    if isinstance(task, JitTask):
        return task.kernel()
    return task if isinstance(task, KernelTask) else None


def bound_names(task: TaskBase) -> set[str]:
    return set(getattr(as_kernel(task) or task, "_fixed", ()))


def bound_values(task: TaskBase) -> dict[str, Any]:
    """What `partial` gave, and a kernel's defaults."""
    if (kernel := as_kernel(task)) is None:
        return {name: thawed(cell) for name, cell in getattr(task, "_fixed", {}).items()}
    dtypes = {python_name(given.name): given.dtype for given in kernel.inputs}
    values = kernel._defaults | kernel._fixed
    return {name: _held(cell, dtypes[name]) for name, cell in values.items()}


def _held(cell: Any, dtype: Any) -> Any:
    if isinstance(cell, Held) and isinstance(cell.value, tuple):
        shape, data = cell.value
        return host_bytes(data).view(dtype.base).reshape(shape).copy()
    return cell.result() if isinstance(cell, Future) else cell


def thawed(cell: Any) -> Any:
    """The value of an argument that a Python task's `partial` has bound."""
    if not isinstance(cell, Fixed):
        return cell
    by_ref = {future._ref: future for future in cell.futures}
    return thaw(cell.cell, lambda ref: by_ref[ref].result(), [])


def described(name: str, arguments: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        return f"<array {np.shape(value)}>" if getattr(value, "ndim", 0) else f"{value!s:.40}"

    return f"{name}({', '.join(f'{key}={shown(value)}' for key, value in arguments.items())})"
