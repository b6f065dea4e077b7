"""What a piece of Python code does, apart from where and how it was written down."""

from __future__ import annotations

import bisect
import dis
import functools
import inspect
import itertools
from types import CodeType
from typing import Any

_PADDING = ("NOP", "EXTENDED_ARG")
_DESCRIPTIVE = ("__doc__", "__firstlineno__")  # Stored by class bodies.
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", *_ATTRIBUTE_LOADS)
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE


@functools.lru_cache(4096)
def behaviour(code: CodeType) -> list[Any]:
    """Its parameters, instructions and handlers. Comments, docstrings and lines leave no trace."""
    bytecode = dis.Bytecode(code)
    steps: list[dis.Instruction] = []
    for step in bytecode:
        if step.opname == "STORE_NAME" and step.argval in _DESCRIPTIVE:
            steps.pop()
        elif step.opname not in _PADDING:
            steps.append(step)
    offsets = [step.offset for step in steps]

    def number(offset: int) -> int:
        return bisect.bisect_left(offsets, offset)

    def operand(step: dis.Instruction) -> Any:
        if step.opcode in _JUMPS:
            return number(step.argval)
        if step.opcode in dis.hasconst:
            return code.co_consts[step.arg or 0]
        return step.argrepr.encode() or step.arg

    handlers = [
        (number(entry.start), number(entry.end), number(entry.target), entry.depth)
        for entry in bytecode.exception_entries  # type: ignore[attr-defined]
    ]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    instructions = [part for step in steps for part in (step.opname, operand(step))]
    return [
        counts,
        code.co_flags & _FLAGS,
        " ".join(code.co_varnames).encode(),
        handlers,
        *instructions,
    ]


def _nested(code: CodeType) -> list[CodeType]:
    inner = (_nested(const) for const in code.co_consts if isinstance(const, CodeType))
    return [code, *itertools.chain.from_iterable(inner)]


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _PADDING]


def names_used(code: CodeType) -> set[str]:
    """Globals and attributes alike."""
    return {name for each in _nested(code) for name in each.co_names}


@functools.lru_cache(4096)
def used_whole(code: CodeType) -> set[str]:
    """The names whose objects it passes on, and doesn't only take an attribute of."""
    found = set()
    for each in _nested(code):
        for step, following in itertools.pairwise(_steps(each)):
            if step.opname in _LOADS and following.opname not in _ATTRIBUTE_LOADS:
                found.add(step.argval)
    return found


@functools.lru_cache(4096)
def imports(code: CodeType) -> list[tuple[str, tuple[str, ...]]]:
    """Each import statement inside it: the module, with its leading dots, and the names taken."""
    found = []
    for each in _nested(code):
        steps = _steps(each)
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                found.append(("." * level.argval + step.argval, names.argval or ()))
    return found
