"""What a task's own code can learn about the worker that runs it."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from mtc.model.packing import Packed, unpack


@dataclass
class Context:
    in_worker: bool = False
    forked: bool = False  # This is a task's child process, and no worker.
    arrays: ModuleType = np
    replica: int = 0  # Of the running call.
    gpus: str | None = None  # CUDA_VISIBLE_DEVICES for the running command.
    built: dict[str, Any] = field(default_factory=dict)


context = Context()


def end_forked_child(error: BaseException | None = None) -> None:
    """One that leaves its task, rather than end itself, must not go on as a second worker."""
    if context.forked:
        code = error.code if isinstance(error, SystemExit) else error
        sys.stdout.flush()
        os._exit(code if isinstance(code, int) else int(code is not None))


def array_module() -> ModuleType:
    """CuPy inside a GPU worker, and NumPy everywhere else."""
    return context.arrays


class PerWorker:
    """Unpickles as the object that it describes, built at most once in each process."""

    def __init__(self, recipe: Packed) -> None:
        self._recipe = recipe
        self._key = recipe.digest

    def __reduce__(self) -> tuple[Any, ...]:
        return built_once, (self._key, self._recipe)


def built_once(key: str, recipe: Packed) -> Any:
    if key not in context.built:
        load, args, kwargs = unpack(recipe)
        context.built[key] = load(*args, **kwargs)
    return context.built[key]
