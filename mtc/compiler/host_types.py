"""Let a class reach a device although some of its members' types exist only on the host."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from dataclasses import replace

from mtc.compiler.declarations import Declaration
from mtc.compiler.reach import members_of, method_name
from mtc.compiler.tokens import ANGLES, Token, outermost, spell, text_at

_HOST_TYPE = re.compile(
    r"std::(vector|w?string|(shared|unique|weak)_ptr|deque|list|queue|stack|function"
    r"|(unordered_)?(multi)?(map|set)|mutex|thread|[io]?f?stream|[io]?stringstream|mt19937(_64)?)"
    r"|thrust::(device|host)_vector|(at|torch)::Tensor"
    r"|cuda(Stream|Event|Array|Graph|GraphExec)_t|cudaArray|cudaDeviceProp|cu[a-z]+\w*Handle(_t)?"
    r"|cudnn\w+_t|cusparse\w+Descr_t|curandGenerator_t|ncclComm_t|CU(stream|event|context)"
    r"|FILE|MPI_(Comm|Request|Datatype)"
)


def with_host_types_hidden(declarations: list[Declaration]) -> list[Declaration]:
    """Give such members, and such typedefs, a type with which device code can do nothing."""
    declared = {name for each in declarations for name in each.names}
    declared |= {  # Nested classes, and the parameters of templates.
        name.text
        for each in declarations
        for word, name in itertools.pairwise(each.tokens)
        if word.text in ("class", "struct", "typename") and not _HOST_TYPE.fullmatch(name.text)
    }
    usings = {spell(each.tokens) for each in declarations if each.tokens[0].text == "using"}

    def is_host_type(name: str) -> bool:
        opened = "using namespace std;" in usings and name not in declared
        from_std = opened or f"using std::{name};" in usings
        is_own = name in declared and not from_std
        names = [name, f"std::{name}"] if from_std else [name]
        return not is_own and any(map(_HOST_TYPE.fullmatch, names))

    return [_hidden(e, is_host_type) if e.kind in ("type", "alias") else e for e in declarations]


def _hidden(declaration: Declaration, is_host_type: Callable[[str], bool]) -> Declaration:
    tokens = declaration.tokens
    body = next((i for i in outermost(tokens) if tokens[i].text in ("{", "=", "typedef")), None)
    if body is None:
        return declaration
    in_methods = {id(token) for each in members_of(tokens) if method_name(each) for token in each}
    result, index = tokens[:body], body
    while index < len(tokens):
        token = tokens[index]
        end = None if id(token) in in_methods else _end_of_host_type(tokens, index, is_host_type)
        result += [token] if end is None else token.replaced("mtc_host_only")
        index = end or index + 1
    return replace(declaration, tokens=result)


def _end_of_host_type(
    tokens: list[Token], start: int, is_host_type: Callable[[str], bool]
) -> int | None:
    if tokens[start].kind != "name" or text_at(tokens, start - 1) in ("::", "("):
        return None
    end = start + (3 if text_at(tokens, start + 1) == "::" else 1)
    name = "".join(token.text for token in tokens[start:end])
    if not is_host_type(name):
        return None
    if text_at(tokens, end) == "<":
        end = _after_template_arguments(tokens, end)
    # Without its namespace, `stream` or `list` may as well be a member's name.
    declares = end < len(tokens) and (tokens[end].kind == "name" or tokens[end].text in ("*", "&"))
    starts_member = text_at(tokens, start - 1) in (";", "{", "}", ":", "const", "typedef")
    is_whole = end < len(tokens) and tokens[end].text != "::"
    return end if (declares and starts_member) or ("::" in name and is_whole) else None


def _after_template_arguments(tokens: list[Token], start: int) -> int:
    """Past the last token if they never close, or close together with an outer template's."""
    depth = 0
    for index in outermost(tokens, start):
        depth += ANGLES.get(tokens[index].text, 0)
        if depth <= 0:
            return index + 1 if depth == 0 else len(tokens)
    return len(tokens)
