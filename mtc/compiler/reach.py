"""Keep the declarations that one kernel can reach, and none of the host's code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from mtc.compiler.declarations import ATTRIBUTES, Declaration, pieces, undecorated
from mtc.compiler.tokens import Token, closing, outermost, text_at

_ON_DEVICE = frozenset({"__device__", "__constant__", "__shared__", "__managed__", "constexpr"})
_HOST_SIGNS = frozenset({"cudaMalloc", "cudaMemcpy", "cudaFree", "cudaStream_t", "__host__"})


def is_launch(tokens: list[Token], index: int) -> bool:
    return (
        tokens[index].text == "<<"
        and text_at(tokens, index + 1) == "<"
        and (text_at(tokens, index - 1) != "operator")
    )


def reachable(
    declarations: list[Declaration], kernel: list[Declaration], roots: Iterable[str]
) -> list[Declaration]:
    """The kernel and all that it or the names in `roots` need, in their original order."""
    for_nvcc = _is_written_for_nvcc(declarations)
    device = [_device_part(each, for_nvcc) if each not in kernel else each for each in declarations]
    candidates = [each for each in device if each is not None]
    types = {name for each in candidates if each.kind == "type" for name in each.names}
    by_name: dict[str, list[Declaration]] = defaultdict(list)
    operators = []
    for each in candidates:
        if each.owner in types:
            by_name[str(each.owner)].append(each)
        elif "operator" in each.names:
            operators.append(each)
        else:
            for name in each.names:
                by_name[name].append(each)

    kept: set[Declaration] = set()
    seen: set[str] = set()
    pending = [*kernel, *(each for name in roots for each in by_name[name])]
    while pending:
        while pending:
            if (each := pending.pop()) not in kept:
                kept.add(each)
                fresh = set(_references(each)) - seen
                seen |= fresh
                pending += [found for name in fresh for found in by_name.get(name, ())]
        # Nothing names an operator, so it is needed once the types of its operands are.
        pending = [e for e in operators if e not in kept and _operand_names(e) & types <= seen]

    namespaces = {name for each in candidates if each.kind == "namespace" for name in each.names}
    return [
        each
        for each in candidates
        if each in kept
        or (each.kind in ("namespace", "using") and _is_meaningful(each, namespaces))
        or each.tokens[0].text.startswith("#pragma pack")
    ]


def _is_meaningful(declaration: Declaration, namespaces: set[str]) -> bool:
    """Using-directives for the toolkit's namespaces are settled with its headers."""
    return declaration.kind == "namespace" or declaration.tokens[-2].text in namespaces | {
        *("std", "cooperative_groups", "cub", "nvcuda", "wmma", "thrust")
    }


def _is_written_for_nvcc(declarations: list[Declaration]) -> bool:
    """nvcc takes unmarked functions for host code. CuPy takes them for device code."""
    return any(
        "main" in each.names
        or any(
            token.text in _HOST_SIGNS or is_launch(each.tokens, index)
            for index, token in enumerate(each.tokens)
        )
        for each in declarations
        if "__device__" not in each.head
    )


def _device_part(declaration: Declaration, for_nvcc: bool) -> Declaration | None:
    head = declaration.head
    if "__global__" in head:
        return None
    if declaration.kind == "type" and for_nvcc:
        return replace(declaration, tokens=_without_host_methods(declaration.tokens))
    if declaration.kind not in ("function", "variable") or head & _ON_DEVICE or not for_nvcc:
        return declaration
    return declaration if declaration.kind == "variable" and "const" in head else None


def _without_host_methods(tokens: list[Token]) -> list[Token]:
    brace = next((index for index in outermost(tokens) if tokens[index].text == "{"), None)
    if brace is None or not {"struct", "class", "union"} & {t.text for t in tokens[:brace]}:
        return tokens
    end = closing(tokens, brace)
    members = [member for member in pieces(tokens[brace + 1 : end]) if not _is_host_method(member)]
    inside = [token for member in members for token in _without_host_methods(member)]
    return tokens[: brace + 1] + inside + tokens[end:]


def _is_host_method(member: list[Token]) -> bool:
    head = Declaration(member).head
    if head & (_ON_DEVICE | {"default", "delete", "typedef", "using", "static_assert"}):
        return False
    angles = 0
    for index in outermost(member):
        word, before = member[index].text, text_at(member, index - 1)
        angles += (word == "<") - (word == ">") - 2 * (word == ">>")
        if word == "operator":
            return True
        if word in ("=", "{") and angles <= 0:
            return False
        if word == "(" and angles <= 0 and before not in ATTRIBUTES | {"decltype"}:
            return text_at(member, index + 1) != "*"
    return False


def _references(declaration: Declaration) -> Iterator[str]:
    tokens = declaration.tokens
    for index, token in enumerate(tokens):
        if token.kind == "name" and text_at(tokens, index - 1) not in (".", "->"):
            yield token.text


def _operand_names(operator: Declaration) -> set[str]:
    tokens = undecorated(operator.tokens)
    body = next((index for index in outermost(tokens) if tokens[index].text == "{"), len(tokens))
    return {token.text for token in tokens[:body]}
