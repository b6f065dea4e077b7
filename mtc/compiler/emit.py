"""Write the kept declarations out as source for one target."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from mtc.compiler import assembly, library
from mtc.compiler.declarations import Declaration, undecorated
from mtc.compiler.preprocess import Unit
from mtc.compiler.targets import CPU, Target
from mtc.compiler.tokens import Token, closing, outermost, render, spell, text_at
from mtc.compiler.traits import check_support, lockstep_names, lockstep_stores

_INLINE = frozenset({"inline", "__inline__", "__inline", "__forceinline__"})
_NOINLINE = "__attribute__((noinline))"
_SPACES = ("__host__", "__device__")
_DROPPED = ("__grid_constant__", "register")
_DROPPED_WITH_ARGUMENTS = frozenset({"__launch_bounds__", "__maxnreg__", "_Pragma"})
_BEFORE_STATEMENT = (";", "{", "}", ")", "else")
# Macros by which a source configures the toolkit's headers.
_SETTINGS = ("NDEBUG", "__CUDA_NO_", "CUDA_NO_", "_CG_", "CCCL_")


def emit(
    declarations: list[Declaration], template_arguments: list[Token], unit: Unit, target: Target
) -> str:
    volatile = lockstep_names(declarations)
    defined = {name for each in declarations if each.has_body for name in each.names}
    tokens: list[Token] = []
    for scope, group in itertools.groupby(declarations, lambda each: each.scope):
        inside = [token for each in group for token in _adapt(each, target, volatile, defined)]
        opening, close = (
            inside[0].replaced(open_scope(scope)),
            inside[-1].replaced("}" * len(scope)),
        )
        tokens += opening + inside + close
    check_support(tokens, target)
    declared = {name for each in declarations if each.kind != "alias" for name in each.names}
    declared |= {each.names[0] for each in declarations if "=" in each.head and each.names}
    # A namespace's own `int64_t` doesn't replace the global one.
    declared -= library.standard_types().difference(*(e.names for e in declarations if not e.scope))
    preamble, tokens = library.supply(
        tokens, template_arguments, declared, unit.system_headers, target
    )
    settings = [
        f"#define {name} {spell(macro.body)}\n"
        for name, macro in unit.macros.items()
        if name.startswith(_SETTINGS)
    ]
    if "NDEBUG" in unit.macros:
        preamble += "#undef assert\n#define assert(...) ((void)0)\n"
    return "".join(settings) + preamble + render(tokens)


def open_scope(scope: tuple[str, ...]) -> str:
    return "".join(
        f"{'inline ' * part.startswith('inline ')}namespace {part.split()[-1]} {{ "
        for part in scope
    )


def _adapt(
    declaration: Declaration,
    target: Target,
    volatile: dict[Declaration, set[str]],
    defined: set[str],
) -> list[Token]:
    tokens, head = declaration.tokens, declaration.head
    is_extern_c = tokens[0].text == "extern" and tokens[1].kind == "string"
    # Without C linkage, a kernel named `select` or `write` is no concern of the C library's.
    if is_extern_c and (declaration.kind == "variable" or defined & set(declaration.names)):
        tokens = tokens[2:]
    if "__global__" in head:
        tokens = _without(tokens, _INLINE | {"static", "extern", "__noinline__"})
    elif declaration.kind == "variable" and head & {"__constant__", "__device__"}:
        tokens = _without(tokens, frozenset({"static"}))  # The loader must find it by name.
    tokens = list(_all_public(list(_without_hints(_without_throws(tokens)))))
    if target is not CPU:
        return tokens
    tokens = [
        each
        for token in tokens
        for each in (token.replaced(_NOINLINE) if token.text == "__noinline__" else [token])
    ]
    if declaration.kind == "function" and "__global__" not in head and declaration.has_body:
        tokens = _inlined(tokens, head)
    tokens = list(_shared_as_static(list(assembly.as_cpp(tokens))))
    return _in_step(tokens, volatile[declaration]) if volatile else tokens


def _without(tokens: list[Token], words: frozenset[str]) -> list[Token]:
    dropped = {index for index in outermost(tokens) if tokens[index].text in words}
    return [token for index, token in enumerate(tokens) if index not in dropped]


def _without_hints(tokens: list[Token]) -> Iterator[Token]:
    """Hints that suit only a real `__global__` function go; `_Pragma` becomes a directive."""
    skip_to, on_lambda = 0, False
    for index, token in enumerate(tokens):
        if token.text in _DROPPED_WITH_ARGUMENTS and text_at(tokens, index + 1) == "(":
            skip_to = closing(tokens, index + 1) + 1
            if text_at(tokens, index + 2).startswith('"unroll'):
                pragma = "#pragma " + tokens[index + 2].text.strip('"')
                yield Token(pragma, "directive", token.file, token.line)
        # NVRTC wants lambdas unmarked.
        on_lambda = token.text in _SPACES and (on_lambda or _ends_captures(tokens, index - 1))
        if index >= skip_to and not on_lambda and token.text not in _DROPPED:
            yield token


def _without_throws(tokens: list[Token]) -> list[Token]:
    """nvcc allows `throw` in a `__host__ __device__` function that only the host calls."""
    for index in reversed(range(len(tokens))):
        before = text_at(tokens, index - 1)
        is_specifier = text_at(tokens, index + 1) == "(" and text_at(tokens, index + 2) == ")"
        if tokens[index].text == "throw" and before in _BEFORE_STATEMENT and not is_specifier:
            end = next((i for i in outermost(tokens, index) if tokens[i].text == ";"), index + 1)
            tokens = tokens[:index] + tokens[index].replaced("__trap()") + tokens[end:]
    return tokens


def _all_public(tokens: list[Token]) -> Iterator[Token]:
    """A member that the probe couldn't see would be left zero in an argument."""
    for index, token in enumerate(tokens):
        if token.text in ("private", "protected"):
            yield replace(token, text="public")
        elif token.text == "class" and not _is_template_parameter(tokens, index):
            yield replace(token, text="struct")
        else:
            yield token


def _is_template_parameter(tokens: list[Token], index: int) -> bool:
    following = {text_at(tokens, index + 1), text_at(tokens, index + 2)}
    return text_at(tokens, index - 1) in ("<", ",") or bool(
        following & {",", "=", ">", ">>", "..."}
    )


def _ends_captures(tokens: list[Token], index: int) -> bool:
    return text_at(tokens, index) == "]" and text_at(tokens, index - 1) != "]"


def _inlined(tokens: list[Token], head: frozenset[str]) -> list[Token]:
    """nvcc inlines device functions freely, and the loop over threads is only fast if we do."""
    if "__device__" not in head or head & (_INLINE - {"__forceinline__"}):
        return tokens
    index = next(index for index in outermost(tokens) if tokens[index].text == "__device__")
    return tokens[:index] + tokens[index].replaced("inline") + tokens[index + 1 :]


def _shared_as_static(tokens: list[Token]) -> Iterator[Token]:
    """One block runs at a time, so its shared variables are statics, or views of one buffer."""
    done = 0
    for index, token in enumerate(tokens):
        if token.text != "__shared__":
            continue
        start = index
        while start > done and tokens[start - 1].text not in (";", "{", "}", ":"):
            if tokens[start - 1].kind == "directive":
                break
            start -= 1
        end = next((i for i in outermost(tokens, index) if tokens[i].text == ";"), len(tokens) - 1)
        statement = tokens[start : end + 1]
        yield from tokens[done:start]
        done = end + 1
        if any(each.text == "extern" for each in statement):
            yield from _dynamic_shared(statement)
        else:
            yield from _static_shared(statement)
    yield from tokens[done:]


def _static_shared(statement: list[Token]) -> list[Token]:
    rest = _without(statement, frozenset({"static", "__shared__"}))
    alignas = next((index for index in outermost(rest) if rest[index].text == "alignas"), None)
    if alignas is not None:
        rest[alignas : alignas + 1] = rest[alignas].replaced("__align__")
    return statement[0].replaced("static") + rest


def _dynamic_shared(statement: list[Token]) -> Iterator[Token]:
    typedef = _without(undecorated(statement), frozenset({"extern"}))
    names = []
    yield from statement[0].replaced("typedef")
    for index, token in enumerate(typedef):
        if token.kind == "name" and text_at(typedef, index + 1) == "[":
            names.append(token)
            yield from token.replaced(f"mtc_shared_{token.text}")
        else:
            yield token
    for name in names:
        kind = f"::mtc::Decayed<mtc_shared_{name.text}>"
        yield from name.replaced(
            f"static {kind} const {name.text} = ({kind})::mtc::dynamic_shared;"
        )


def _in_step(tokens: list[Token], volatile: set[str]) -> list[Token]:
    for start, end in reversed(list(lockstep_stores(tokens, volatile))):
        opening, close = tokens[start].replaced("::mtc::in_step("), tokens[end].replaced(")")
        tokens = tokens[:start] + opening + tokens[start:end] + close + tokens[end:]
    return tokens
