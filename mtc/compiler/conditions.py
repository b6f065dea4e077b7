"""The value of an `#if` expression whose macros are already expanded."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping

from mtc.compiler.tokens import Token, closing, spell, text_at


def _divide(left: int, right: int) -> int:
    # Zero may be the divisor on the side of `&&` that doesn't count.
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1) if right else 0


_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    dict.fromkeys(("||", "or"), lambda a, b: bool(a or b)),
    dict.fromkeys(("&&", "and"), lambda a, b: bool(a and b)),
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda a, b: a - b * _divide(a, b)},
]
_UNARY: dict[str, Callable[[int], int]] = {
    "!": operator.not_,
    "not": operator.not_,
    "~": operator.invert,
    "-": operator.neg,
    "+": operator.pos,
}


def holds(tokens: list[Token], values: Mapping[str, int], directive: Token) -> bool:
    """Names that `values` lacks count as zero."""
    parser = _Parser(tokens, values)
    try:
        result = parser.conditional()
        if parser.position == len(tokens):
            return bool(result)
    except (ValueError, IndexError, TypeError, SyntaxError):
        pass
    raise directive.error(f"can't evaluate the condition '{spell(tokens)}'")


class _Parser:
    def __init__(self, tokens: list[Token], values: Mapping[str, int]) -> None:
        self.tokens = tokens
        self.values = values
        self.position = 0

    def conditional(self) -> int:
        value = self.binary(0)
        if self.peek() != "?":
            return value
        self.take()
        if_true = self.conditional()
        self.take(":")
        if_false = self.conditional()
        return if_true if value else if_false

    def binary(self, level: int) -> int:
        if level == len(_LEVELS):
            return self.operand()
        value = self.binary(level + 1)
        while self.peek() in _LEVELS[level]:
            value = int(_LEVELS[level][self.take().text](value, self.binary(level + 1)))
        return value

    def operand(self) -> int:
        token = self.take()
        if token.text in _UNARY:
            return int(_UNARY[token.text](self.operand()))
        if token.text == "(":
            value = self.conditional()
            self.take(")")
            return value
        if token.kind == "name":
            if self.peek() == "(":  # A feature test such as `__has_attribute(x)`.
                self.position = closing(self.tokens, self.position) + 1
            return self.values.get(token.text, int(token.text == "true"))
        if token.kind == "string":
            return ord(ast.literal_eval(token.text.lstrip("LuU8")))
        digits = token.text.replace("'", "").rstrip("uUlL")
        return int(digits, 8 if digits.isdigit() and digits.startswith("0") else 0)

    def peek(self) -> str:
        return text_at(self.tokens, self.position)

    def take(self, expected: str | None = None) -> Token:
        token = self.tokens[self.position]
        if expected not in (None, token.text):
            raise ValueError(token.text)
        self.position += 1
        return token
