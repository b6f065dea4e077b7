"""Unpacks the code of tasks, once for each worker."""

from __future__ import annotations

import collections
import itertools
import re
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mtc.model.classes import ClassStates
from mtc.model.generators import Travelled, generator_in
from mtc.model.packing import unpack
from mtc.model.task import Task

_MOST_TASKS = 256
_LIBRARY = re.compile(r"/(python[\d.]+t?(\.zip)?|site-packages|dist-packages)$")


@dataclass
class Callee:
    function: Callable[..., Any]
    generators: list[Any]  # The random generators that it captured.
    replays: bool = False
    classes: ClassStates = field(default_factory=ClassStates)


class Codes:
    def __init__(self) -> None:
        self._open: collections.OrderedDict[str, Any] = collections.OrderedDict()

    def get(self, task: Task) -> Any:
        """A `Kernel` or a `Callee`. Code that can't be unpacked gives a callee that says so."""
        if task.key not in self._open:
            self._open[task.key] = unpack(task.code) if task.family == "kernel" else _callee(task)
            if len(self._open) > _MOST_TASKS:
                self._open.popitem(last=False)
        self._open.move_to_end(task.key)
        return self._open[task.key]


def _extend_path(path: tuple[str, ...]) -> None:
    """The script's own folders come before the libraries, as they do in the script."""
    own = itertools.takewhile(lambda folder: not _LIBRARY.search(folder), path)
    sys.path[:0] = [folder for folder in own if folder not in sys.path]
    sys.path += [folder for folder in path if folder not in sys.path]


def _callee(task: Task) -> Callee:
    _extend_path(task.code.path)
    generators: list[Any] = []
    classes, before = ClassStates(), set(sys.modules)
    try:
        function = unpack(task.code.packed, generators=generators, states=classes)
    except Exception as error:
        error.add_note(f"while a worker was loading the task {task.name}")
        error.add_note("A class that can't be copied works from a module beside the script.")
        return Callee(_raising(error), [])
    if imported := sys.modules.keys() - before:
        _module_generators.extend(_generators_in(imported))
        # A module that seeds these when it is imported does so alike in every worker.
        for name in {"random", "numpy.random"} & sys.modules.keys():
            sys.modules[name].seed()
    return Callee(function, generators + _module_generators, task.code.capture, classes)


def _raising(error: Exception) -> Callable[..., Any]:
    traceback = error.__traceback__

    def fail(*args: Any, **kwargs: Any) -> None:
        raise error.with_traceback(traceback)

    return fail


_module_generators: list[Any] = []


def _generators_in(module_names: set[str]) -> list[Any]:
    """Generators made when the user's own modules were imported. Each worker has the same ones."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    found = []
    for module in map(sys.modules.get, module_names):
        path = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if isinstance(path, str) and not path.startswith(libraries):
            found += [
                g for value in vars(module).values() if (g := generator_in(value)) is not None
            ]
    return [Travelled(generator, 0) for generator in found]
