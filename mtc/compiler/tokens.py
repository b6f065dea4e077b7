"""C++ tokens that remember their file and line, and the way from text to them and back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mtc.model.errors import CompileError

_TOKEN = re.compile(
    r"""
      (?P<newline> \n )
    | (?P<space> (?: [ \t\r\f\v\ufeff] | \\[ \t]*\n )+ | //(?:\\\n|[^\n])* | /\*.*?\*/ )
    | (?P<string> (?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)"
                | (?:u8|[uUL])? (?: "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])+' ) )
    | (?P<number> \.?\d (?: [eEpP][+-] | '\w | [\w.] )* )
    | (?P<name> [\w$]+ )
    | (?P<symbol> \.\.\. | <=> | <<=? | >>=? | ->\*? | \#\# | :: | \+\+ | -- | && | \|\|
                | [-+*/%&|^<>=!]= | . )
    """,
    re.VERBOSE | re.DOTALL,
)
_OPENERS = frozenset("([{")
_CLOSERS = frozenset(")]}")
ANGLES = {"<": 1, ">": -1, ">>": -2}  # How each changes the depth of template arguments.
ASSIGNMENTS = frozenset({"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="})


@dataclass(slots=True)
class Token:
    text: str
    kind: str  # name, number, string, symbol, or directive: a whole line for the compiler.
    file: str
    line: int
    space: str = " "  # What stood before it on its line.
    hidden: frozenset[str] = frozenset()  # The macros that produced it, which may not recur.

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def error(self, message: str) -> CompileError:
        return CompileError(f"{self.place}: error: {message}")

    def replaced(self, text: str) -> list[Token]:
        """The tokens of `text`, standing where this one does."""
        return [Token(t.text, t.kind, self.file, self.line, t.space or " ") for t in lex(text)]


def logical_lines(text: str, file: str) -> list[list[Token]]:
    """The text's non-empty lines, with comments removed and continuations joined."""
    lines: list[list[Token]] = [[]]
    number, space = 1, ""
    for match in _TOKEN.finditer(text.replace("\r\n", "\n")):
        kind, word = str(match.lastgroup), match.group()
        if kind == "newline":
            lines.append([])
            space = ""
        elif kind == "space":
            space = word if not word.strip(" \t") else " "
        else:
            lines[-1].append(Token(word, kind, file, number, space if lines[-1] else space or " "))
            space = ""
        number += word.count("\n")
    return [line for line in lines if line]


def lex(text: str, file: str = "<mtc>") -> list[Token]:
    return [token for line in logical_lines(text, file) for token in line]


def spell(tokens: Iterable[Token]) -> str:
    """The tokens on one line."""
    pieces = [""]
    for token in tokens:
        pieces += [" " if token.space or _would_merge(pieces[-1], token.text) else "", token.text]
    return "".join(pieces).strip()


def render(tokens: Iterable[Token]) -> str:
    """Source text in which the compiler finds each token at its original file and line."""
    pieces, file, line, previous = [], None, 0, ""
    for token in tokens:
        alone = token.kind == "directive" or previous.startswith("#")
        if token.file != file or not line + alone <= token.line <= line + 4:
            pieces.append(f"\n#line {token.line} {quote(token.file)}\n")
        else:
            pieces.append("\n" * (token.line - line))
        pieces += [token.space or " " * _would_merge(previous, token.text), token.text]
        file, line, previous = token.file, token.line + token.text.count("\n"), token.text
    return "".join(pieces) + "\n"


def quote(text: str) -> str:
    """A C string literal."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def text_at(tokens: Sequence[Token], index: int) -> str:
    return tokens[index].text if 0 <= index < len(tokens) else ""


def closing(tokens: Sequence[Token], start: int) -> int:
    """The index of the bracket that closes the one at `start`."""
    depth = 0
    for index in range(start, len(tokens)):
        depth += (tokens[index].text in _OPENERS) - (tokens[index].text in _CLOSERS)
        if depth == 0:
            return index
    raise tokens[start].error(f"this '{tokens[start].text}' is never closed")


def after_subscripts(tokens: Sequence[Token], index: int) -> int:
    """The index that follows the name at `index` and any `[...]` after it."""
    index += 1
    while text_at(tokens, index) == "[":
        index = closing(tokens, index) + 1
    return index


def outermost(tokens: Sequence[Token], start: int = 0) -> Iterator[int]:
    """The indices of the tokens outside all brackets, and of the outermost opening brackets."""
    index = start
    while index < len(tokens):
        yield index
        index = closing(tokens, index) + 1 if tokens[index].text in _OPENERS else index + 1


def _would_merge(left: str, right: str) -> bool:
    match = _TOKEN.match(left + right)
    return bool(left and match and match.end() > len(left))
