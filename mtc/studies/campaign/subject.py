"""One variant of a campaign, and the rows on which it runs."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol

import numpy as np

from mtc.language.kernels import KernelTask
from mtc.model.convert import Converter
from mtc.model.indexing import Array
from mtc.model.kernel import ArrayShape, Formula, Kernel
from mtc.model.task import Options
from mtc.model.values import python_name


class Case(NamedTuple):
    """One row of the table, as its kernel receives it."""

    definition: Kernel  # With this row's launch and shapes, whatever is done to its arguments.
    arguments: dict[str, Array]

    def run(self, timeout: float | None = None, **changed: Any) -> Any:
        task = KernelTask(self.definition, Options(verify=False, timeout=timeout, journal=False))
        return task(**self.arguments | changed).result()


class Target(Protocol):
    """Where in one case faults can strike."""

    bits: float  # How many are exposed while it runs.

    def strike(self, random: np.random.Generator, timeout: float) -> tuple[str, Any]:
        """Say what one fault hits, and give a function that runs the case with it."""


def make_case(definition: Kernel, values: dict[str, Any]) -> Case:
    given = {python_name(name): value for name, value in values.items()}
    arguments, seen = {}, {}
    for number in definition.given:
        parameter = definition.parameters[number]
        converter, name = Converter(definition.program.name, parameter), python_name(parameter.name)
        if parameter.pointer:
            arguments[name] = converter.array(given[name])
            seen[number] = ArrayShape(arguments[name].shape)
        else:
            seen[number] = converter.scalar(given[name])
            arguments[name] = np.asarray(seen[number], converter.dtype)
    fix = functools.partial(_fixed, seen)
    for number, formula in definition.required.items():
        if number in seen and all(read in seen for read in formula.reads):
            shapes = seen[number].shape, fix(formula).evaluate()
            if error := definition.shape_error(number, *shapes):
                raise error
    allocated = {}
    for number, formula in definition.allocated.items():
        allocated[number] = fix(formula)
        lanes = definition.parameters[number].dtype.shape
        seen[number] = ArrayShape(allocated[number].evaluate() + lanes)
    launch: dict[str, Any] = {
        name: fix(getattr(definition, name)) for name in ("block", "grid", "shared_bytes")
    }
    return Case(
        dataclasses.replace(definition, allocated=allocated, required={}, **launch), arguments
    )


def _fixed(seen: dict[int, Any], formula: Formula) -> Formula:
    value = formula.evaluate([seen[number] for number in formula.reads])
    return Formula(formula.kind, formula.label, value)
