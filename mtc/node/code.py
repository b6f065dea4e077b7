"""Unpacks the code of tasks, once for each worker."""

from __future__ import annotations

import collections
import random
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtc.model.packing import is_generator, unpack
from mtc.model.task import Task

_MOST_TASKS = 256


@dataclass
class Callee:
    function: Callable[..., Any]
    generators: list[Any]  # The random generators that it captured.
    replays: bool = False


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


def _callee(task: Task) -> Callee:
    sys.path += [folder for folder in task.code.path if folder not in sys.path]
    generators: list[Any] = []
    before = set(sys.modules)
    try:
        function = unpack(task.code.packed, generators=generators)
    except Exception as error:
        error.add_note(f"while a worker was loading the task {task.name}")
        return Callee(_raising(error), [])
    _module_generators.extend(_generators_in(sys.modules.keys() - before))
    return Callee(function, generators + _module_generators, task.code.capture)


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
    return found


def generator_in(value: Any) -> Any:
    if type(value).__module__.startswith("numpy.random"):
        value = getattr(value, "bit_generator", value)
    return value if is_generator(value) else None


class Reseeder:
    """Gives each call draws of its own, fixed by the generator's first state and the call's id."""

    def __init__(self) -> None:
        self._entropy: dict[int, tuple[Any, int]] = {}

    def reseed(self, captured: list[Any], passed: list[Any], call: int, attempt: int) -> None:
        """`captured` generators last from call to call; `passed` ones are this call's copies."""
        for generator in captured:
            if id(generator) not in self._entropy:
                self._entropy[id(generator)] = generator, _draw(generator)
            _seed(generator, self._entropy[id(generator)][1], call, attempt)
        for generator in passed:
            _seed(generator, _draw(generator), call, attempt)


def _seed(generator: Any, entropy: int, call: int, attempt: int) -> None:
    seed = np.random.SeedSequence(entropy, spawn_key=(call, attempt))
    if isinstance(generator, random.Random):
        generator.seed(seed.generate_state(4).tobytes())
    elif isinstance(generator, np.random.RandomState):
        generator.seed(seed.generate_state(4))
    else:
        generator.__init__(seed)


def _draw(generator: Any) -> int:
    if isinstance(generator, random.Random):
        return generator.getrandbits(128)
    source = generator if hasattr(generator, "bytes") else np.random.Generator(generator)
    return int.from_bytes(source.bytes(16))
