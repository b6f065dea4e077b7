"""Cut preprocessed source into declarations, and learn from tree-sitter what each declares.

Each is parsed alone, so that host code which the parser can't follow spoils nothing else.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

import tree_sitter
import tree_sitter_cuda
from tree_sitter import Node

from mtc.compiler.tokens import Token, closing, outermost, spell, text_at

# Words that only decorate a declaration; some take arguments.
ATTRIBUTES = frozenset(
    {"__attribute__", "__align__", "__builtin_align__", "alignas", "__declspec", "_Pragma"}
    | {"__launch_bounds__", "__maxnreg__", "__cluster_dims__"}
)
_QUALIFIERS = frozenset(
    {"__global__", "__device__", "__host__", "__constant__", "__shared__", "__managed__"}
    | {"__forceinline__", "__noinline__", "__inline__", "__inline", "__grid_constant__"}
    | {"__restrict__", "__restrict"}
)
_RECORDS = ("struct_specifier", "class_specifier", "union_specifier")
_NAMES = ("identifier", "type_identifier", "field_identifier", "namespace_identifier")


@dataclass(eq=False)
class Declaration:
    tokens: list[Token]
    scope: tuple[str, ...] = ()  # The namespaces around it, as `name` or `inline name`.
    kind: str = "other"  # function, variable, type, alias, namespace, using or other.
    names: list[str] = field(default_factory=list)
    owner: str | None = None  # The class or namespace in a qualified name.
    node: Node | None = None

    @functools.cached_property
    def head(self) -> frozenset[str]:
        """The words outside its brackets."""
        return frozenset(self.tokens[index].text for index in outermost(self.tokens))

    @property
    def has_body(self) -> bool:
        return "{" in self.head

    def qualified(self, name: str) -> str:
        spaces = [part.split()[-1] for part in self.scope]
        return "::".join([*spaces, *filter(None, [self.owner]), name])


def split(tokens: list[Token], scope: tuple[str, ...] = ()) -> Iterator[Declaration]:
    """The declarations of a file or a namespace, with namespaces and `extern "C"` opened up."""
    for piece in pieces(tokens):
        words = [token.text for token in piece[:3]]
        brace = next((index for index in outermost(piece) if piece[index].text == "{"), None)
        if brace is not None and (words[0] == "namespace" or words[:2] == ["inline", "namespace"]):
            names = [token.text for token in undecorated(piece[:brace]) if token.kind == "name"]
            names = names[names.index("namespace") + 1 :]
            inner = scope + tuple("inline " * (words[0] == "inline") + name for name in names)
            yield Declaration(piece[0].replaced(";"), inner, "namespace", names)
            yield from split(piece[brace + 1 : closing(piece, brace)], inner)
        elif brace == 2 and words[0] == "extern":
            yield from split(piece[3 : closing(piece, 2)], scope)
        else:
            yield _identify(Declaration(piece, scope))


def pieces(tokens: list[Token]) -> Iterator[list[Token]]:
    """Cut the inside of a file, namespace or class after each declaration."""
    start, ends_at_brace = 0, False
    for index in outermost(tokens):
        word, before = tokens[index].text, text_at(tokens, index - 1)
        end = None
        is_label = word == ":" and before in ("public", "protected", "private")
        if word == ";" or is_label or (index == start and tokens[index].kind == "directive"):
            end = index
        elif word == "namespace" or (word == "(" and before not in ATTRIBUTES):
            ends_at_brace = True
        elif word == "{" and (ends_at_brace or before.startswith('"')):
            last = closing(tokens, index)
            end = None if text_at(tokens, last + 1) in (";", ",", "{", "(", ">") else last
        if end is not None:
            yield tokens[start : end + 1]
            start, ends_at_brace = end + 1, False
    if start < len(tokens):
        yield tokens[start:]


def undecorated(tokens: list[Token]) -> list[Token]:
    """The tokens without attributes and CUDA's qualifiers, which may stand almost anywhere."""
    result, skip_to = [], 0
    for index, token in enumerate(tokens):
        following = text_at(tokens, index + 1)
        if index < skip_to:
            continue
        if token.text in ATTRIBUTES and following == "(":
            skip_to = closing(tokens, index + 1) + 1
        elif token.text == following == "[":
            skip_to = closing(tokens, index) + 1
        elif token.text not in _QUALIFIERS and token.kind != "directive":
            result.append(token)
    return result


def parse(tokens: list[Token]) -> Node:
    parser = tree_sitter.Parser(_language())
    return parser.parse(spell(undecorated(tokens)).encode()).root_node


def source_of(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def descendants(node: Node, *types: str) -> Iterator[Node]:
    pending = [node]
    while pending:
        node = pending.pop()
        if node.type in types:
            yield node
        pending += reversed(node.named_children)


def declarator_chain(node: Node | None) -> list[Node]:
    """A declarator and those nested in it, down to the name."""
    chain = []
    while node is not None:
        chain.append(node)
        inner = node.child_by_field_name("declarator") or node.child_by_field_name("name")
        if inner is None and node.type.endswith("_declarator") and "abstract" not in node.type:
            inner = node.named_children[-1] if node.named_children else None
        node = inner
    return chain


def declared_name(declarator: Node | None) -> str | None:
    chain = declarator_chain(declarator)
    return source_of(chain[-1]) if chain and chain[-1].type in (*_NAMES, "primitive_type") else None


def fields(declaration: Declaration) -> Iterator[tuple[str, bool]]:
    """The data members of every class that the declaration defines, and which are bit-fields."""
    for member in descendants(declaration.node, "field_declaration") if declaration.node else ():
        has_bits = any(child.type == "bitfield_clause" for child in member.children)
        for declarator in member.children_by_field_name("declarator"):
            if not _is_function(declarator) and (name := declared_name(declarator)):
                yield name, has_bits


@functools.cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_cuda.language())


def _is_function(declarator: Node) -> bool:
    types = [node.type for node in declarator_chain(declarator)]
    if "function_declarator" not in types:
        return "operator_cast" in types
    return "parenthesized_declarator" not in types[types.index("function_declarator") :]


def _without_function_body(tokens: list[Token]) -> list[Token]:
    for index in outermost(tokens):
        if tokens[index].text == "{" and text_at(tokens, index - 1) in (")", "const", "noexcept"):
            if text_at(undecorated(tokens[:index])[::-1], 0) in (")", "const", "noexcept"):
                return tokens[: index + 1] + tokens[closing(tokens, index) :]
            break
    return tokens


def _identify(declaration: Declaration) -> Declaration:
    tokens = declaration.tokens
    words = [token.text for token in tokens[:2]]
    if words == ["using", "namespace"]:
        declaration.kind = "using"
        return declaration
    if (words[0] == "template" and words[-1] != "<") or words == ["extern", "template"]:
        return declaration  # An explicit instantiation: the wrapper makes its own.
    declaration.node = parse(_without_function_body(tokens))
    for node in declaration.node.named_children:
        _collect(declaration, node)
    if declaration.kind == "other" and "__global__" in declaration.head:
        declaration.kind = "function"
    return declaration


def _collect(declaration: Declaration, node: Node) -> None:
    if node.type in ("template_declaration", "linkage_specification", "ERROR"):
        for child in node.named_children:
            _collect(declaration, child)
    elif node.type in (*_RECORDS, "enum_specifier"):
        declaration.kind = "type"
        _add_name(declaration, node.child_by_field_name("name"))
        if node.type == "enum_specifier":
            for constant in descendants(node, "enumerator"):
                _add_name(declaration, constant.child_by_field_name("name"))
    elif node.type in ("alias_declaration", "namespace_alias_definition", "concept_definition"):
        declaration.kind = "alias"
        _add_name(declaration, node.child_by_field_name("name"))
    elif node.type == "using_declaration":
        declaration.kind = "alias"
        declaration.names.append(declaration.tokens[-2].text)
    elif node.type in ("declaration", "function_definition", "type_definition"):
        specifier = node.child_by_field_name("type")
        if specifier is not None and specifier.child_by_field_name("body"):
            _collect(declaration, specifier)
        for declarator in node.children_by_field_name("declarator"):
            _add_name(declaration, declarator)
            if node.type == "type_definition":
                declaration.kind = "type"
            elif declaration.kind != "type" or not declaration.head.isdisjoint(_QUALIFIERS):
                declaration.kind = "function" if _is_function(declarator) else "variable"


def _add_name(declaration: Declaration, declarator: Node | None) -> None:
    chain = declarator_chain(declarator)
    for node in chain:
        if node.type == "qualified_identifier":
            declaration.owner = declared_name(node.child_by_field_name("scope"))
    if name := declared_name(declarator):
        declaration.names.append(name)
    elif any(node.type.startswith("operator") for node in chain):
        declaration.names.append("operator")
