"""Keep the declarations that one kernel can reach, and none of the host's code."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from mtc.compiler.declarations import ATTRIBUTES, Declaration, pieces
from mtc.compiler.library import TORCH_NAMES
from mtc.compiler.tokens import ANGLES, Token, closing, outermost, text_at

_ON_DEVICE = frozenset({"__device__", "__constant__", "__shared__", "__managed__", "constexpr"})
_HOST_SIGNS = frozenset({"cudaMalloc", "cudaMemcpy", "cudaFree", "cudaStream_t", "__host__"})
_HOST_HEADERS = frozenset({"iostream", "memory", "stdexcept", "string", "vector"})
# Libraries' namespaces, each with the words without which `using namespace` needn't bring it in.
_LIBRARIES = {
    **dict.fromkeys(("std", "cooperative_groups", "cuda"), ".*"),
    **dict.fromkeys(("nvcuda", "wmma"), "fragment"),
    "cub": r"(Block|Warp|Thread)[A-Z]\w+|KeyValuePair",
    "thrust": "complex|pair|tuple",
}
_TORCH = dict.fromkeys(("at", "c10", "torch"), TORCH_NAMES)
# CUDA's own types, which may stand before `::` although no source declares them.
_BUILT_IN = re.compile(r"dim3|u?(char|short|int|long|longlong|float|double)[1-4]|(cuda|__)\w+")
# Methods that the language or a library calls without the source naming them.
_CALLED_UNSEEN = frozenset({"operator", "begin", "end", "get", "real", "imag"})
_READ_UNSEEN = frozenset(
    {"type", "value_type", "difference_type", "pointer", "reference", "iterator_category"}
)
_NEVER = ""  # No name is spelled so.


@dataclass(eq=False)
class _Piece:
    """Code that is kept once all the names in `needs` have been seen in kept code."""

    tokens: list[Token]
    needs: set[str]


def is_launch(tokens: list[Token], index: int) -> bool:
    return (
        tokens[index].text == "<<"
        and text_at(tokens, index + 1) == "<"
        and text_at(tokens, index - 1) != "operator"
    )


def reachable(
    declarations: list[Declaration],
    kernel: list[Declaration],
    roots: Iterable[str],
    headers: list[str],
) -> list[Declaration]:
    """The kernel and all that it or the names in `roots` need, in their original order."""
    roots, for_nvcc = list(roots), _is_written_for_nvcc(declarations, headers)
    kept = _reachable(declarations, kernel, roots, for_nvcc, _LIBRARIES)
    if _mentions(TORCH_NAMES, _words(kept, roots)):
        return _reachable(declarations, kernel, roots, for_nvcc, _LIBRARIES | _TORCH)
    return kept


def _reachable(
    declarations: list[Declaration],
    kernel: list[Declaration],
    roots: list[str],
    for_nvcc: bool,
    libraries: dict[str, str],
) -> list[Declaration]:
    useless = _for_foreign_types(declarations, libraries)
    kernel = [each for each in kernel if each not in useless] or kernel
    candidates = [e for e in declarations if _is_device_code(e, for_nvcc) and e not in useless]
    types = {name for each in candidates if each.kind == "type" for name in each.names}
    types.discard("operator")  # From a class that was misread. No free operator would be kept.
    found = [_Piece(each.tokens, set()) for each in kernel]
    found += [piece for each in candidates for piece in _pieces(each, types, for_nvcc)]
    needed = list(_closure(found, roots))
    kept = {id(token) for piece in needed for token in piece.tokens}

    words = _words(needed, roots)
    namespaces = {name for each in candidates if each.kind == "namespace" for name in each.names}
    namespaces |= {name for name, signs in libraries.items() if _mentions(signs, words)}
    result = []
    for each in declarations:
        if id(each.tokens[0]) in kept:
            whole = each in kernel or each.kind != "type"
            tokens = [token for token in each.tokens if id(token) in kept]
            result.append(each if whole else replace(each, tokens=tokens))
        elif _sets_the_scene(each, namespaces):
            result.append(each)
    return result


def _words(code: Iterable[Declaration | _Piece], roots: list[str]) -> set[str]:
    return {token.text for each in code for token in each.tokens}.union(roots)


def _mentions(pattern: str, words: set[str]) -> bool:
    return any(re.fullmatch(pattern, word) for word in words)


def _closure(found: list[_Piece], roots: Iterable[str]) -> Iterator[_Piece]:
    waiting: dict[str, list[_Piece]] = defaultdict(list)
    for piece in found:
        for name in piece.needs:
            waiting[name].append(piece)
    ready = [piece for piece in found if not piece.needs]
    names = list(roots)
    while ready or names:
        if ready:
            yield (piece := ready.pop())
            names += _names_used(piece.tokens)
            continue
        name = names.pop()
        for piece in waiting.pop(name, ()):
            piece.needs.remove(name)
            if not piece.needs:
                ready.append(piece)


def _names_used(tokens: list[Token]) -> set[str]:
    """Each name as `.name`, which a method may answer to, and bare unless it follows a dot.

    A function that is only asked for its type, and so may be the host's, is also `?name`.
    """
    names = set()
    for index, token in enumerate(tokens):
        if token.kind == "name":
            names.add(f".{token.text}")
            if text_at(tokens, index - 1) not in (".", "->"):
                names.add(token.text)
        if token.text in ("sizeof", "decltype") and text_at(tokens, index + 1) == "(":
            names.update(f"?{each.text}" for each in tokens[index : closing(tokens, index + 1)])
    return names


def _pieces(declaration: Declaration, types: set[str], for_nvcc: bool) -> Iterator[_Piece]:
    tokens = declaration.tokens
    if declaration.owner in types:
        for name in declaration.names or ["operator"]:
            yield _Piece(tokens, {str(declaration.owner), *_needs_of_method(name, declaration)})
    elif "operator" in declaration.names:
        # Nothing names an operator, so it is needed once the types of its operands are.
        body = next((i for i in outermost(tokens) if tokens[i].text == "{"), len(tokens))
        yield _Piece(tokens, {token.text for token in tokens[:body]} & types)
    else:
        members = list(_optional_members(tokens, for_nvcc)) if declaration.kind == "type" else []
        in_members = {id(token) for member in members for token in member.tokens}
        rest = [token for token in tokens if id(token) not in in_members]
        for name in declaration.names:
            yield _Piece(rest, {name})
            yield from (_Piece(member.tokens, {name, *member.needs}) for member in members)


def _optional_members(tokens: list[Token], for_nvcc: bool) -> Iterator[_Piece]:
    """A class's methods and aliases, which take no room in it."""
    for member in members_of(tokens):
        if name := method_name(member):
            method = Declaration(member)
            if method.head & (_ON_DEVICE | {"default", "delete"}) or not for_nvcc:
                yield _Piece(member, _needs_of_method(name, method))
            else:
                yield _Piece(member, {f"?{name}" if "static" in method.head else _NEVER})
        elif (name := _alias_name(member)) and name not in _READ_UNSEEN:
            yield _Piece(member, {f".{name}"})


def _alias_name(member: list[Token]) -> str | None:
    if member[0].text == "using" and text_at(member, 2) == "=":
        return member[1].text
    is_typedef = member[0].text == "typedef" and all(token.text != "{" for token in member)
    # With a `*` or a comma before it, the name might be the last of several.
    is_single = text_at(member, len(member) - 3) not in (",", "*")
    return member[-2].text if is_typedef and is_single and member[-2].kind == "name" else None


def _needs_of_method(name: str, method: Declaration) -> set[str]:
    return set() if name in _CALLED_UNSEEN or "virtual" in method.head else {f".{name}"}


def members_of(tokens: list[Token]) -> Iterator[list[Token]]:
    """The members of the class that `tokens` define, and of classes inside it."""
    brace = next((index for index in outermost(tokens) if tokens[index].text == "{"), None)
    if brace is None or not {"struct", "class", "union"} & {t.text for t in tokens[:brace]}:
        return
    for member in pieces(tokens[brace + 1 : closing(tokens, brace)]):
        yield member
        if not method_name(member):
            yield from members_of(member)


def method_name(member: list[Token]) -> str | None:
    angles = 0
    for index in outermost(member):
        word, before = member[index].text, text_at(member, index - 1)
        angles += ANGLES.get(word, 0)
        if word == "operator":
            return word
        if angles > 0:
            continue
        if word in ("=", "{", ":", "typedef", "using", "static_assert"):
            return None
        if word == "(" and before not in ATTRIBUTES | {"decltype"}:
            if text_at(member, index + 1) == "*":
                return None
            return before if member[index - 1].kind == "name" else "operator"
    return None


def _for_foreign_types(
    declarations: list[Declaration], libraries: Iterable[str]
) -> set[Declaration]:
    """Specialisations and overloads for the types of a library that isn't here."""
    counts = Counter(name for each in declarations for name in each.names)
    known = {*counts, *libraries}
    aliases: set[str] = set()

    def is_foreign(tokens: list[Token]) -> bool:
        return any(
            token.text in aliases
            or (
                _starts_qualified_name(tokens, index)
                and token.text not in known
                and not _BUILT_IN.fullmatch(token.text)
            )
            for index, token in enumerate(tokens)
        )

    result = set()
    for each in declarations:
        tokens = each.tokens
        if tokens[0].text == "template" and text_at(tokens, 2) != ">":
            continue
        body = next((i for i in outermost(tokens) if tokens[i].text == "{"), len(tokens))
        if is_foreign(tokens[:body]):
            if tokens[0].text in ("using", "typedef"):
                aliases.update(each.names)
            elif any(counts[name] > 1 for name in each.names):
                result.add(each)
    return result


def _starts_qualified_name(tokens: list[Token], index: int) -> bool:
    is_joined = text_at(tokens, index + 1) == "::" and not tokens[index + 1].space
    return is_joined and tokens[index].kind == "name" and text_at(tokens, index - 1) != "::"


def _sets_the_scene(declaration: Declaration, namespaces: set[str]) -> bool:
    if declaration.kind == "using":
        return declaration.tokens[-2].text in namespaces
    return declaration.kind == "namespace" or declaration.tokens[0].text.startswith("#pragma pack")


def _is_written_for_nvcc(declarations: list[Declaration], headers: list[str]) -> bool:
    """nvcc takes unmarked functions for host code. CuPy takes them for device code."""
    return not _HOST_HEADERS.isdisjoint(headers) or any(
        "main" in each.names
        or any(
            token.text in _HOST_SIGNS or is_launch(each.tokens, index)
            for index, token in enumerate(each.tokens)
        )
        for each in declarations
    )


def _is_device_code(declaration: Declaration, for_nvcc: bool) -> bool:
    head = declaration.head
    if "__global__" in head:
        return False
    if declaration.kind not in ("function", "variable") or head & _ON_DEVICE or not for_nvcc:
        return True
    return declaration.kind == "variable" and "const" in head
