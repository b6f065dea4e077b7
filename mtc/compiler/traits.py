"""What a kernel's reachable code does that decides how and where it may run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from mtc.compiler.assembly import ASM, instructions_at
from mtc.compiler.declarations import Declaration
from mtc.compiler.library import refusal
from mtc.compiler.reach import is_launch
from mtc.compiler.state import mutable_variables
from mtc.compiler.targets import AMD, Target
from mtc.compiler.tokens import ASSIGNMENTS, Token, after_subscripts, closing, outermost, text_at

_COOPERATIVE = re.compile(
    r"__(syncthreads\w*|syncwarp|activemask|(shfl|ballot|match|reduce)\w*|(any|all)(_sync)?)"
    r"|cooperative_groups|cub"
)
_AMD_INSTRUCTION = re.compile("(s|v|ds|buffer|global|flat)_")
_HARDWARE_TEXTURE = re.compile(
    r"(surf[123]D|(tex|surf)Cubemap)(Layered|Lod|Grad|read|write)*"
    r"|tex[123]D(Layered)?(Lod|Grad|gather)|cudaSurfaceObject_t|CUsurfObject"
)
_CLUSTER = re.compile(r"__cluster\w+|this_cluster")
HARDWARE_INDEX = re.compile(r"%(n?ctaid|n?clusterid|cluster_n?cta|gridid)")
_GRID_QUERIES = re.compile(
    r"size|is_valid|(thread|block)_(rank|index)|num_(threads|blocks)|dim_blocks|group_dim"
)


@dataclass(frozen=True)
class Traits:
    cooperative: bool
    retries_atomically_on_floats: bool
    state: str | None  # A mutable variable that outlives the call.
    grid_sync: bool
    reads_hardware_index: bool


def traits_of(declarations: list[Declaration]) -> Traits:
    tokens = [token for declaration in declarations for token in declaration.tokens]
    words = {token.text for token in tokens}
    declared = {name for declaration in declarations for name in declaration.names}
    for index, token in enumerate(tokens):
        if is_launch(tokens, index):
            raise token.error(
                "a kernel can't launch another here. Call the second from the script, "
                "with the first one's future as an argument."
            )
        if _HARDWARE_TEXTURE.fullmatch(token.text) and token.text not in declared:
            raise token.error(
                f"mtc has no surfaces, cube maps, mipmaps or gathers ('{token.text}'). "
                "Pass the data as an array or a plain texture."
            )
        if _CLUSTER.fullmatch(token.text):
            raise token.error(f"mtc launches no thread block clusters ('{token.text}').")
    return Traits(
        cooperative=any(map(_COOPERATIVE.fullmatch, words))
        or any(any(lockstep_stores(e.tokens, n)) for e, n in lockstep_names(declarations).items()),
        retries_atomically_on_floats="atomicCAS" in words
        and any(re.fullmatch(r"__(float|double)_as_\w+", word) for word in words),
        state=next(mutable_variables(declarations), None),
        grid_sync=_grid_sync(tokens) is not None,
        reads_hardware_index=any(
            t.kind == "string" and HARDWARE_INDEX.search(t.text) for t in tokens
        ),
    )


def check_support(tokens: list[Token], target: Target) -> None:
    """Refuse by name what only an NVIDIA GPU can run."""
    if target.is_nvidia:
        return
    for index, token in enumerate(tokens):
        instructions = instructions_at(tokens, index) if token.text in ASM else ""
        if instructions and target is AMD and not _AMD_INSTRUCTION.match(instructions):
            raise refusal(token, "inline PTX", target)
    if use := _grid_sync(tokens):
        raise refusal(use, "grid-wide synchronisation", target)


def lockstep_names(declarations: list[Declaration]) -> dict[Declaration, set[str]]:
    """The names that are `volatile` in each declaration, if the kernel has shared memory.

    Stores through them are the old way to let a warp's threads talk without a barrier.
    """
    if not any(token.text == "__shared__" for each in declarations for token in each.tokens):
        return {}
    everywhere = {
        name
        for each in declarations
        if each.kind in ("variable", "type", "alias")
        for name in _volatile_names(each.tokens, {"volatile"})
    }
    # Among those may be types, which make the variables that they declare volatile.
    marks = {"volatile"} | everywhere & {
        n for e in declarations if e.kind != "variable" for n in e.names
    }
    return {each: everywhere | set(_volatile_names(each.tokens, marks)) for each in declarations}


def lockstep_stores(tokens: list[Token], names: set[str]) -> Iterator[tuple[int, int]]:
    """Where the target of each `name[...] =` or `((volatile T*)p)[...] =` starts and ends."""
    for index, token in enumerate(tokens):
        if text_at(tokens, index - 1) not in (";", "{", "}", ")", "else", "="):
            continue
        is_cast = token.text == "(" and text_at(tokens, index + 2) == "volatile"
        if is_cast or token.text in names:
            last = closing(tokens, index) if is_cast else index
            end = after_subscripts(tokens, last)
            if end > last + 1 and text_at(tokens, end) in ASSIGNMENTS:
                yield index, end


def _volatile_names(tokens: list[Token], marks: set[str]) -> Iterator[str]:
    for start, token in enumerate(tokens):
        if token.text not in marks or text_at(tokens, start - 1) in ASM:
            continue
        named = False
        for index in outermost(tokens, start + 1):
            word = tokens[index].text
            if not named and word in ("[", "=", ",", ";", ")") and tokens[index - 1].kind == "name":
                yield tokens[index - 1].text
                named = True
            # After a comma, only `*name` or `name[` continues the same declaration.
            continues = text_at(tokens, index + 1) == "*" or text_at(tokens, index + 2) == "["
            if word in (";", ")", "{", ">") or (word == "," and not continues):
                break
            named = named and word != ","


def _grid_sync(tokens: list[Token]) -> Token | None:
    """The first use of a grid group for more than asking about the grid's shape."""
    groups = set()
    for index, token in enumerate(tokens):
        end = index + 1
        if token.text == "grid_group":
            while text_at(tokens, end) in ("const", "&"):
                end += 1
            groups.add(text_at(tokens, end))
        elif token.text == "this_grid":
            start = index - 2 * (text_at(tokens, index - 1) == "::")
            if text_at(tokens, start - 1) == "=" and text_at(tokens, index + 3) == ";":
                groups.add(text_at(tokens, start - 2))
            elif not _is_query(tokens, index + 3):
                return token
        elif token.text in groups and token.kind == "name":
            declared = text_at(tokens, index - 1) in ("grid_group", "&", "auto", "const")
            if not declared and not _is_query(tokens, end):
                return token
    return None


def _is_query(tokens: list[Token], dot: int) -> bool:
    return text_at(tokens, dot) == "." and bool(_GRID_QUERIES.fullmatch(text_at(tokens, dot + 1)))
