"""Give a kernel parameters that Python can fill, where those that it was written with won't do.

A `T**` or a struct that holds pointers is taken apart, a reference becomes a value or a pointer,
and a texture reference becomes a parameter. A second kernel takes these and calls the first.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from mtc.compiler.cache import digest
from mtc.compiler.declarations import ATTRIBUTES, Declaration
from mtc.compiler.layout import Part, Passed
from mtc.compiler.textures import TEXTURE
from mtc.compiler.tokens import ANGLES, Token, closing, outermost, text_at
from mtc.model.program import Parameter, Program

_ENTRY = "mtc_adapted"
_TEXTURE_REFERENCE = "mtc_texture"
_TEXTURE_TYPE = "from mtc.texture"  # For messages.
ROWS = "mtc_rows"
# What follows T in `T** name` and `T* name[]`.
_STAR = r"\* (?:(?:const|__restrict__|__restrict) )*"
_TABLE = re.compile(rf"{_STAR}(?:{_STAR}(\w+ )?|(\w+ )?\[ (?:\w+ )?\] )")


def with_texture_in_reach(declaration: Declaration) -> Declaration:
    """Move a global `texture<...>` into shared memory, where each call can have its own."""
    tokens = declaration.tokens[declaration.tokens[0].text == "static" :]
    if declaration.kind != "variable" or [token.text for token in tokens[:2]] != ["texture", "<"]:
        return declaration
    moved = tokens[0].replaced(f"__shared__ {_TEXTURE_REFERENCE}") + tokens[1:]
    return replace(declaration, tokens=moved)


def with_rows(declaration: Declaration) -> Declaration:
    """Turn a kernel's tables of pointers into structs of one array and offsets into it."""
    if "__global__" not in declaration.head:
        return declaration
    tokens = declaration.tokens
    for start in outermost(tokens):
        if tokens[start].text == "(" and text_at(tokens, start - 1) not in ATTRIBUTES:
            end = closing(tokens, start)
            parameters = [
                t for each in _parameters(tokens[start + 1 : end]) for t in _as_rows(each)
            ]
            return replace(declaration, tokens=tokens[: start + 1] + parameters + tokens[end:])
    return declaration


def _parameters(tokens: list[Token]) -> Iterator[list[Token]]:
    """Each parameter, and each comma between two."""
    start = angles = 0
    for index in outermost(tokens):
        angles += ANGLES.get(tokens[index].text, 0)
        if tokens[index].text == "," and angles == 0:
            yield from (tokens[start:index], [tokens[index]])
            start = index + 1
    yield tokens[start:]


def _as_rows(parameter: list[Token]) -> list[Token]:
    words = [token.text for token in parameter]
    star = words.index("*") if "*" in words else len(words)
    match = _TABLE.fullmatch("".join(f"{word} " for word in words[star:]))
    if not match:
        return parameter
    name = match[1] or match[2] or ""
    return (
        parameter[0].replaced(f"{ROWS}<") + parameter[:star] + parameter[star].replaced(f"> {name}")
    )


def with_parameters(program: Program, passed: list[Passed], kept: list[Declaration]) -> Program:
    references = {
        each.qualified(name): name
        for each in kept
        if each.kind == "variable" and _TEXTURE_REFERENCE in each.head
        for name in each.names
    }
    parameters = [_parameter(each, part) for each in passed for part in each.parts]
    parameters += [Parameter(n, TEXTURE, True, True, _TEXTURE_TYPE) for n in references.values()]
    program = replace(program, parameters=_named_apart(parameters))
    if not references and all(each.is_as_written for each in passed):
        return program
    text = _adapter(program.entry, passed, list(references))
    return replace(
        program, entry=f"::{_ENTRY}", text=program.text + text, digest=digest(program.digest, text)
    )


def _parameter(passed: Passed, part: Part) -> Parameter:
    name, type_name = passed.written.name, passed.written.type_name
    if part.dtype == TEXTURE:
        type_name = _TEXTURE_TYPE
    elif part.path:
        type_name = f"member {'.'.join(part.path)} of '{name}'"
    name = "_".join([name, *part.path])
    return Parameter(name, part.dtype, part.pointer, part.const, type_name, passed.default)


def _named_apart(parameters: list[Parameter]) -> tuple[Parameter, ...]:
    named: dict[str, Parameter] = {}
    for parameter in parameters:
        name = parameter.name
        while name in named:
            name += "_"
        named[name] = replace(parameter, name=name)
    return tuple(named.values())


def _adapter(entry: str, passed: list[Passed], references: list[str]) -> str:
    aliases, parameters, statements, arguments = [], [], [], []
    for index, each in enumerate(passed):
        kind, name = f"mtc_written_{index}", f"mtc_whole_{index}"
        aliases.append(
            f"using {kind} = "
            f"mtc::Referred<decltype(mtc::parameter_of<{index}>(&{entry}))::type>::type;"
        )
        arguments.append(name if each.is_as_written else f"*({kind}*){name}")
        if each.is_as_written:
            parameters.append(f"{kind} {name}")
        elif each.parts[0].pointer and not each.parts[0].path:
            parameters.append(f"void* {name}")
        else:
            # No constructor runs, as in a launch.
            statements.append(f"alignas({kind}) char {name}[sizeof({kind})] = {{}};")
            for part in each.parts:
                piece = f"mtc_part_{len(parameters)}"
                parameters.append(f"{_carrier(part)} {piece}")
                statements.append(f"memcpy({name} + {part.offset}, &{piece}, sizeof {piece});")
    for index, reference in enumerate(references):
        # Every thread stores it before reading it, so no barrier is needed.
        parameters.append(f"cudaTextureObject_t mtc_texture_{index}")
        statements.append(f"::{reference}.object = mtc_texture_{index};")
    return "\n".join(
        [
            '#line 1 "<wrapper>"',
            *aliases,
            f"__global__ void {_ENTRY}({', '.join(parameters)}) {{",
            *statements,
            f"{entry}({', '.join(arguments)});",
            "}\n",
        ]
    )


def _carrier(part: Part) -> str:
    """A C++ type that has the part's size."""
    if part.pointer:
        return "void*"
    return f"mtc::Bytes<{part.dtype.itemsize}, {part.dtype.alignment}>"
