"""Find the variables through which one call of a kernel could affect another."""

from __future__ import annotations

from collections.abc import Iterator

from mtc.compiler.declarations import Declaration
from mtc.compiler.tokens import ASSIGNMENTS, Token, after_subscripts, outermost, text_at


def mutable_variables(declarations: list[Declaration]) -> Iterator[str]:
    """Global and static variables, apart from those that the code plainly only reads."""
    program = [token for declaration in declarations for token in declaration.tokens]
    for declaration in declarations:
        for name, words in _long_lived(declaration):
            if _is_writable(words) and ("*" in words or _may_be_written(name, program)):
                yield name.text


def _long_lived(declaration: Declaration) -> Iterator[tuple[Token, list[str]]]:
    """Each variable's name where it is declared, and the words of its type."""
    tokens = declaration.tokens
    if declaration.kind == "variable":
        outside = [tokens[index] for index in outermost(tokens)]
        for name in declaration.names:
            words = [token.text for token in outside]
            # A name inside parentheses is a pointer to a function or an array.
            where = words.index(name) if name in words else None
            token = next(each for each in tokens if each.text == name)
            yield token, [*words, "*"] if where is None else words[:where]
        return
    for index, token in enumerate(tokens):
        if token.text != "static":
            continue
        start = index
        while start and tokens[start - 1].kind == "name":
            start -= 1
        end = next((i for i in outermost(tokens, index) if _ends_name(tokens, i)), None)
        if start and end and tokens[end].text != "(":
            stop = next((i for i in outermost(tokens, end) if tokens[i].text == ";"), end)
            more = [i + 1 for i in outermost(tokens[:stop], end) if tokens[i].text == ","]
            for position in (end - 1, *more):
                yield tokens[position], [each.text for each in tokens[start:end]]


def _ends_name(tokens: list[Token], index: int) -> bool:
    if tokens[index].text == "(":
        return text_at(tokens, index - 1) not in ("__align__", "alignas", "__attribute__")
    return tokens[index].text in ("=", ";", "{", "[")


def _is_writable(words: list[str]) -> bool:
    if {"constexpr", "__shared__", "__constant__"} & set(words):
        return False
    after_last_star = words[len(words) - words[::-1].index("*") :] if "*" in words else words
    return "const" not in after_last_star


def _may_be_written(declared: Token, tokens: list[Token]) -> bool:
    """False only if every use reads one element's value."""
    uses = [index for index, token in enumerate(tokens) if token.text == declared.text]
    own = next(index for index in uses if tokens[index] is declared)
    rank = _subscripts(tokens, own)
    if declared.kind != "name" or not _has_number_type(tokens, own):
        return True
    has_references = any(_declares_reference(tokens, index) for index in range(len(tokens)))
    for index in uses:
        before, after = text_at(tokens, index - 1), text_at(tokens, after_subscripts(tokens, index))
        stands_alone = after in (")", ",", ";", ":", "}") and before in {*"(,={?:", "return"}
        in_parentheses = before == "(" and tokens[index - 2].kind != "name" and after == ")"
        if index != own and (
            _subscripts(tokens, index) != rank
            or before in ("&", "++", "--", "::")
            or after in ASSIGNMENTS | {"++", "--"}
            or in_parentheses
            or (stands_alone and has_references)
        ):
            return True
    return False


def _has_number_type(tokens: list[Token], name: int) -> bool:
    word = text_at(tokens, name - 1)
    numbers = ("char", "short", "int", "long", "unsigned", "float", "double", "bool", "size_t")
    return word in numbers or (word.startswith(("int", "uint")) and word.endswith("_t"))


def _subscripts(tokens: list[Token], name: int) -> int:
    return len(list(outermost(tokens[name + 1 : after_subscripts(tokens, name)])))


def _declares_reference(tokens: list[Token], index: int) -> bool:
    """Errs towards yes. The toolkit's functions and `asm` can take references too."""
    if tokens[index].text in ("swap", "cub", "cuda", "asm"):
        return True
    return (
        tokens[index].text in ("&", "&&")
        and (tokens[index - 1].kind == "name" or tokens[index - 1].text in (">", ">>"))
        and text_at(tokens, index - 2) != "const"
        and text_at(tokens, index + 2) in (",", ")", "=", ":", "(", "{")
        and tokens[index + 1].kind == "name"
    )
