"""Checks what the user said about a kernel's parameters and launch."""

from __future__ import annotations

import graphlib
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from mtc.language.base import hint
from mtc.model.kernel import Formula, Kernel, Role
from mtc.model.program import Program
from mtc.model.values import OUTPUT_MASK, python_name

MOST_PARAMETERS = 256


def define(
    program: Program,
    block: Any,
    grid: Any,
    shared_bytes: Any,
    out: Mapping[str, Any],
    inout: Iterable[str],
    scratch: Mapping[str, Any],
    shapes: Mapping[str, Any],
) -> Kernel:
    name, parameters = program.name, program.parameters
    numbers = {p.name: n for n, p in enumerate(parameters)}
    numbers |= {python_name(p.name): n for n, p in enumerate(parameters)}
    roles: list[Role] = ["input" if p.pointer else "scalar" for p in parameters]

    def pointer(option: str, key: str) -> int:
        if key not in numbers:
            raise ValueError(f"{name}: {option} names no parameter {key!r}{hint(key, numbers)}")
        if not parameters[numbers[key]].pointer:
            raise ValueError(f"{name}: {option} names '{key}', which is not a pointer")
        return numbers[key]

    def formulas(option: str, rules: Mapping[str, Any]) -> dict[int, Formula]:
        if not isinstance(rules, Mapping):
            raise TypeError(f"{name}: {option} must be a dict of shapes, such as {{'y': 100}}")
        return {
            pointer(option, key): _formula("shape", f"{name}: {option}[{key!r}]", rule, numbers)
            for key, rule in rules.items()
        }

    allocated = formulas("out", out) | formulas("scratch", scratch)
    inout = [inout] if isinstance(inout, str) else list(inout)
    claims: list[tuple[Role, Iterable[str]]] = [
        ("out", out),
        ("scratch", scratch),
        ("inout", inout),
    ]
    for role, keys in claims:
        for key in keys:
            number = pointer(role, key)
            if roles[number] != "input":
                raise ValueError(f"{name}: '{key}' is named in both {roles[number]} and {role}")
            if parameters[number].const:
                raise ValueError(f"{name}: {role} names '{key}', which is const")
            roles[number] = role
    required = formulas("shapes", shapes)
    for number in required.keys() & allocated.keys():
        raise ValueError(f"{name}: shapes is for inputs, but names '{parameters[number].name}'")
    if len(parameters) > MOST_PARAMETERS or len(out) + len(inout) > OUTPUT_MASK:
        raise ValueError(
            f"{name}: the limits are {MOST_PARAMETERS} parameters, {OUTPUT_MASK} outputs"
        )
    return Kernel(
        program,
        tuple(roles),
        _formula("block", f"{name}: block", block, numbers),
        _formula("grid", f"{name}: grid", grid, numbers),
        _formula("shared_bytes", f"{name}: shared_bytes", shared_bytes, numbers),
        _in_order(name, allocated),
        required,
    )


def _in_order(name: str, allocated: dict[int, Formula]) -> dict[int, Formula]:
    reads = {number: allocated.keys() & formula.reads for number, formula in allocated.items()}
    try:
        return {n: allocated[n] for n in graphlib.TopologicalSorter(reads).static_order()}
    except graphlib.CycleError:
        raise ValueError(f"{name}: the shapes in out and scratch depend on themselves") from None


def _formula(kind: Any, label: str, rule: Any, numbers: Mapping[str, int]) -> Formula:
    if not callable(rule):
        return Formula(kind, label, Formula(kind, label, ()).checked(rule))
    names = []
    for parameter in inspect.signature(rule).parameters.values():
        if parameter.name in numbers:
            names.append(parameter.name)
        elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD:
            raise TypeError(
                f"{label} takes '{parameter.name}', which is no parameter of the kernel"
                + hint(parameter.name, numbers)
            )
    return Formula(kind, label, rule, tuple(numbers[name] for name in names), tuple(names))
