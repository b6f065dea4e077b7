"""Give a kernel parameters that Python can fill, where those that it was written with won't do.

A struct that holds pointers is taken apart, a reference becomes a value or a pointer, and a texture
reference becomes a parameter. A second kernel takes these and calls the first.
"""

from __future__ import annotations

from dataclasses import replace

from mtc.compiler.cache import digest
from mtc.compiler.declarations import Declaration
from mtc.compiler.layout import Part, Passed
from mtc.compiler.textures import TEXTURE
from mtc.model.program import Parameter, Program

_ENTRY = "mtc_adapted"
_TEXTURE_REFERENCE = "mtc_texture"
_TEXTURE_TYPE = "from mtc.texture"  # For messages.


def with_texture_in_reach(declaration: Declaration) -> Declaration:
    """Move a global `texture<...>` into shared memory, where each call can have its own."""
    tokens = declaration.tokens[declaration.tokens[0].text == "static" :]
    if declaration.kind != "variable" or [token.text for token in tokens[:2]] != ["texture", "<"]:
        return declaration
    moved = tokens[0].replaced(f"__shared__ {_TEXTURE_REFERENCE}") + tokens[1:]
    return replace(declaration, tokens=moved)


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
