"""Find the chosen kernel among a source's declarations, and read its parameters' names."""

from __future__ import annotations

from dataclasses import dataclass

from tree_sitter import Node

from mtc.compiler.declarations import (
    Declaration,
    declarator_chain,
    declared_name,
    descendants,
    source_of,
)
from mtc.compiler.library import TEMPLATE_ARGUMENTS_MACRO
from mtc.compiler.tokens import Token, closing, outermost, spell
from mtc.model.errors import CompileError

_APART = "mtc_kernel_"


@dataclass(frozen=True)
class WrittenParameter:
    name: str
    type_name: str
    default: str | None


@dataclass(frozen=True)
class Kernel:
    name: str
    qualified_name: str
    written_arguments: str  # The template's, with their angle brackets; or empty.
    definition: Declaration
    declarations: list[Declaration]  # The definition, prototypes and specialisations.

    @property
    def template_arguments(self) -> str:
        """Names from `std` are spelled differently for each target, whose text defines a macro."""
        is_portable = "std" not in self.written_arguments
        return self.written_arguments if is_portable else f" {TEMPLATE_ARGUMENTS_MACRO}"

    @property
    def entry(self) -> str:
        return f"::{self.qualified_name}{self.template_arguments}"

    @property
    def template_head(self) -> str:
        """`template <...>` as first declared, where any default arguments are; or empty."""
        lists = descendants(_node(self.declarations[0]), "template_parameter_list")
        return f"template {source_of(next(lists))}" if self.template_arguments else ""

    def parameters(self) -> list[WrittenParameter]:
        nodes, first_nodes = map(_parameter_nodes, (self.definition, self.declarations[0]))
        result = []
        for index, (node, first) in enumerate(zip(nodes, first_nodes, strict=False)):
            if node.type.startswith("variadic"):
                raise self.definition.tokens[0].error(
                    f"the parameter pack '{source_of(node)}' gives its arguments no names. "
                    "Add a kernel with named parameters that calls this code."
                )
            declarator = node.child_by_field_name("declarator")
            name = declared_name(declarator) or f"unnamed_{index}"
            default = (first if _default(first) else node).child_by_field_name("default_value")
            result.append(WrittenParameter(name, _type_name(node), source_of(default) or None))
        return result


def find_kernel(declarations: list[Declaration], asked: list[Token], file: str) -> Kernel:
    """`asked` is the user's name for it, perhaps with template arguments or parameter types."""
    kernels: dict[str, list[Declaration]] = {}
    for each in declarations:
        if "__global__" in each.head and each.kind == "function" and each.names:
            kernels.setdefault(each.qualified(each.names[0]), []).append(each)
    kernels = {name: group for name, group in kernels.items() if any(e.has_body for e in group)}
    if not kernels:
        raise CompileError(f"{file} defines no __global__ function.")

    bracket = next((i for i in outermost(asked) if _is_last_group(asked, i)), len(asked))
    asked, parameter_types = asked[:bracket], spell(asked[bracket:])
    angle = _find(asked, "<")
    base = "".join(token.text for token in asked[:angle]).removeprefix("::")
    matches = [name for name in kernels if not base or name.endswith(f"::{base}")]
    matches = [base] if base in kernels else matches
    if len(matches) != 1:
        problem = f"has no kernel named {base!r}" if not matches else "has several kernels"
        raise CompileError(f"{file} {problem}. Choose one with name=: {', '.join(kernels)}.")

    group = kernels[matches[0]]
    overloads = " or ".join(
        dict.fromkeys(f'"{spell(asked) or matches[0]}{_types(e)}"' for e in group)
    )
    if parameter_types:
        group = [e for e in group if _types(e).replace(" ", "") == parameter_types.replace(" ", "")]
    definitions = [each for each in group if each.has_body]
    general = [
        each for each in definitions if spell(each.tokens[:3]).replace(" ", "") != "template<>"
    ]
    if len(general) > 1 or not definitions:
        raise CompileError(f"Kernel {matches[0]} is overloaded. Choose with name={overloads}.")
    definition = (general or definitions)[0]
    arguments = spell(asked[angle:]) or _default_template_arguments(group[0], matches[0])
    if not arguments and not definition.owner:
        # A prototype may be another overload's, and adds nothing but default arguments.
        group = [e for e in group if e.has_body or any(map(_default, _parameter_nodes(e)))]
    name, qualified = definition.names[0], matches[0]
    if any(_overloads(each, definition) for each in declarations):
        qualified = qualified.removesuffix(name) + _APART + name
        for each in group:
            _rename(each, name)
    return Kernel(name, qualified, arguments, definition, group)


def _overloads(other: Declaration, kernel: Declaration) -> bool:
    is_namesake = other.names == kernel.names and other.scope == kernel.scope
    return is_namesake and "__device__" in other.head and not other.owner


def _rename(declaration: Declaration, name: str) -> None:
    """The wrapper takes the kernel's address, for which its name must be its own."""
    tokens = declaration.tokens
    index = next(index for index in outermost(tokens) if tokens[index].text == name)
    declaration.tokens = (
        tokens[:index] + tokens[index].replaced(_APART + name) + tokens[index + 1 :]
    )


def _find(tokens: list[Token], text: str) -> int:
    return next((index for index, token in enumerate(tokens) if token.text == text), len(tokens))


def _is_last_group(tokens: list[Token], index: int) -> bool:
    return tokens[index].text == "(" and closing(tokens, index) == len(tokens) - 1


def _types(declaration: Declaration) -> str:
    return f"({', '.join(map(_type_name, _parameter_nodes(declaration)))})"


def _default_template_arguments(declaration: Declaration, name: str) -> str:
    if declaration.tokens[0].text != "template":
        return ""
    parameters = next(descendants(_node(declaration), "template_parameter_list"))
    if all(each.type.startswith("optional") for each in parameters.named_children):
        return "<>"
    raise declaration.tokens[0].error(
        f"kernel {name} is a template over {source_of(parameters)}. "
        f'Choose an instance with name="{name}<...>".'
    )


def _node(declaration: Declaration) -> Node:
    assert declaration.node is not None
    return declaration.node


def _parameter_nodes(declaration: Declaration) -> list[Node]:
    for function in descendants(_node(declaration), "function_declarator"):
        parameters = function.child_by_field_name("parameters")
        if parameters and declared_name(function) == declaration.names[0]:
            if parameters.has_error:
                break
            return [node for node in parameters.named_children if source_of(node) != "void"]
    raise declaration.tokens[0].error(f"can't read the parameters of {declaration.names[0]}")


def _default(parameter: Node) -> Node | None:
    return parameter.child_by_field_name("default_value")


def _type_name(parameter: Node) -> str:
    """The parameter as written, less its name and its default."""
    text, origin = parameter.text or b"", parameter.start_byte
    equals = next((child for child in parameter.children if child.type == "="), None)
    text = text[: equals.start_byte - origin] if equals else text
    declarator = parameter.child_by_field_name("declarator")
    if declared_name(declarator):
        name = declarator_chain(declarator)[-1]
        text = text[: name.start_byte - origin] + text[name.end_byte - origin :]
    return " ".join(text.decode().split()).replace(" *", "*").replace(" [", "[")
