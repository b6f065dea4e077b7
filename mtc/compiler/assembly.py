"""Inline PTX on the CPU: simple instructions become C++, and the others are refused if compiled."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mtc.compiler.library import refusal
from mtc.compiler.targets import CPU
from mtc.compiler.tokens import Token, closing, outermost, quote, text_at
from mtc.compiler.toolchain import REFUSAL_MARK

ASM = ("asm", "__asm", "__asm__")
_TYPE = "(?:[bus](?:8|16|32|64)|f32|f64)"
# Each is a function in cpu/ptx.h, named by the first group. Its operands have the second's type.
_COMPUTED = (
    rf"(mov)\.({_TYPE})",
    r"(bfe)\.(u32|u64)",
    r"(bfi|not)\.(b32|b64)",
    r"(prmt|lop3)\.(b32)",
    r"(ex2|lg2|rcp|sqrt|rsqrt|sin|cos|tanh)\.approx(?:\.ftz)?\.(f32)",
)
_SATURATED = (
    r"cvt\.sat\.([us](?:8|16|32))\.([us](?:8|16|32))",
    r"cvt\.rni(?:\.sat)?\.([us](?:8|16|32))\.(f32|f64)",
)
# Loads that are volatile or acquire are left out: they serve to wait for other blocks.
_HINT = r"\.(?:global|nc|ca|cg|cs|lu|wb|wt|L[12]::\w+)"
_ACCESS = re.compile(rf"(ld|st)(?:{_HINT})*(?:\.v[24])?\.({_TYPE})")
_WITHOUT_EFFECT = re.compile(r"membar\.(cta|gl|sys)|prefetch(\.global)?\.L[12]")
_SPECIAL = re.compile("%%?(laneid|lanemask_(?:eq|lt|le|gt|ge)|clock|clock64)")


class _Unknown(Exception):
    """The CPU has no such instruction or operand."""


def as_cpp(tokens: list[Token]) -> Iterator[Token]:
    done = 0
    for index, token in enumerate(tokens):
        if token.text in ASM and instructions_at(tokens, index):
            start = _opening(tokens, index)
            yield from tokens[done:index]
            done = closing(tokens, start) + 1
            try:
                yield from _translated(token, tokens[start + 1 : done - 1])
            except _Unknown:
                yield from _refused(token)
    yield from tokens[done:]


def instructions_at(tokens: list[Token], index: int) -> str:
    """The text of the `asm` statement that starts at `index`."""
    start = end = _opening(tokens, index) + 1
    while text_at(tokens, end).endswith('"'):
        end += 1
    return _text(tokens[start:end])


def _opening(tokens: list[Token], index: int) -> int:
    return next((i for i in range(index, len(tokens)) if tokens[i].text == "("), index)


def _text(strings: list[Token]) -> str:
    return re.sub(r"\\[nt\n]", " ", "".join(each.text[1:-1] for each in strings)).strip()


def _refused(use: Token) -> list[Token]:
    """Only the compiler knows which overloads and templates are used, so the assembler objects."""
    message = quote(REFUSAL_MARK + str(refusal(use, "this inline PTX", CPU)))
    return use.replaced(f"do {{ asm({quote(f'.error {message}')}); __builtin_trap(); }} while (0)")


def _translated(use: Token, inside: list[Token]) -> list[Token]:
    """Operands are copied to untyped registers, and the outputs back from them."""
    colon = next((i for i, token in enumerate(inside) if token.text[0] == ":"), len(inside))
    before, after = [], []
    operands = [index for index in outermost(inside) if inside[index].text == "("]
    for number, start in enumerate(operands):
        constraint, value = inside[start - 1].text, inside[start : closing(inside, start) + 1]
        if "=" in constraint or "+" in constraint:
            before += [*use.replaced(f"auto& mtc_out_{number} ="), *value, *use.replaced(";")]
            after.append(f"mtc_{number}.copy_to(mtc_out_{number});")
            value = use.replaced("(0)" if "=" in constraint else f"(mtc_out_{number})")
        before += [*use.replaced(f"mtc_ptx::Register mtc_{number} ="), *value]
        before += use.replaced(";")
    instructions = filter(str.strip, _text(inside[:colon]).split(";"))
    body = [_statement(*each.split(None, 1)) for each in instructions]
    return [*use.replaced("do {"), *before, *use.replaced(" ".join([*body, *after, "} while (0)"]))]


def _statement(opcode: str, written: str = "") -> str:
    operands = [each.strip() for each in re.findall(r"\s*\{.*?\}|[^,]+", written)]
    if opcode == "trap":
        return "__trap();"
    if _WITHOUT_EFFECT.fullmatch(opcode):
        return ""
    if len(operands) < 2:
        raise _Unknown
    if len(operands) == 2 and (match := _ACCESS.fullmatch(opcode)):
        values, place = operands if match[1] == "ld" else operands[::-1]
        address = " + ".join(f"{_value(each)}.bits" for each in place.strip("[]").split("+"))
        return f"mtc_ptx::{match[1]}<mtc_ptx::{match[2]}>({address}, {_values(values)});"
    if len(operands) == 2 and opcode in ("mov.b32", "mov.b64") and "{" in written:
        function, width = "unpack" if operands[0][0] == "{" else "pack", opcode[-2:]
        parts, whole = operands if function == "unpack" else operands[::-1]
        return f"mtc_ptx::{function}({width}, {_value(whole)}, {_values(parts)});"
    for pattern in (*_COMPUTED, *_SATURATED):
        if match := re.fullmatch(pattern, opcode):
            function = f"{match[1]}_" if pattern in _COMPUTED else f"cvt_<mtc_ptx::{match[1]}>"
            arguments = [f"{_value(each)}.as<mtc_ptx::{match[2]}>()" for each in operands[1:]]
            flush = "mtc_ptx::ftz" if ".ftz" in opcode else ""
            passed = ", ".join(f"{flush}({argument})" for argument in arguments)
            return f"{_value(operands[0])} = {flush}(mtc_ptx::{function}({passed}));"
    raise _Unknown


def _values(vector: str) -> str:
    return ", ".join(map(_value, vector.strip("{}").split(",")))


def _value(operand: str) -> str:
    """An expression whose type is `Register`."""
    operand = operand.strip()
    if re.fullmatch(r"%\d+", operand):
        return f"mtc_{operand[1:]}"
    if re.fullmatch(r"-?(\d+|0[xX][0-9a-fA-F]+)", operand):
        return f"mtc_ptx::Register({operand}LL)"
    if match := _SPECIAL.fullmatch(operand):
        return f"mtc_ptx::{match[1]}()"
    raise _Unknown
