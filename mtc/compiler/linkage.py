"""What a source declares but leaves to another file to define. mtc links no other file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from mtc.compiler.declarations import Declaration

OTHER_FILE_REMEDY = 'Add the file that defines it with flags=["-include", "other.cu"]'


def is_extern_variable(declaration: Declaration) -> bool:
    tokens, head = declaration.tokens, declaration.head
    is_extern = tokens[0].text == "extern" and tokens[1].kind != "string"
    return is_extern and declaration.kind == "variable" and head.isdisjoint({"=", "__shared__"})


def with_externs_settled(kept: list[Declaration], constants: list[str]) -> Iterator[Declaration]:
    """Define the variables that `constants` fills, and drop the others that lack a definition.

    NVRTC would silently take them for zero.
    """
    defined = {name for each in kept if not is_extern_variable(each) for name in _variables(each)}
    for each in kept:
        if not is_extern_variable(each) or _variables(each) <= defined:
            yield each
        elif not _variables(each).isdisjoint(constants):
            defined |= _variables(each)
            yield replace(each, tokens=each.tokens[1:])


def undefined_functions(kept: list[Declaration]) -> list[str]:
    functions = [each for each in kept if each.kind == "function"]
    defined = {name for each in functions if each.has_body for name in each.names}
    return sorted({name for each in functions for name in each.names} - defined)


def _variables(declaration: Declaration) -> set[str]:
    names = declaration.names if declaration.kind == "variable" else []
    return set(map(declaration.qualified, names))
