"""Preprocess a source for one target.

The compilers' own preprocessors won't do: NVRTC offers none, a GPU machine may have no other,
and host headers must be skipped, not read.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from mtc.compiler import library
from mtc.compiler.cache import file_digest
from mtc.compiler.conditions import holds
from mtc.compiler.flags import Flags
from mtc.compiler.macros import Macros
from mtc.compiler.targets import TARGET_MACROS, Target
from mtc.compiler.tokens import Token, closing, lex, logical_lines, spell, text_at

DEEPEST_INCLUDE = 100


class Files:
    """Finds and reads headers, and records every path on which the result depends."""

    def __init__(self, directories: tuple[str, ...]) -> None:
        self.directories = directories
        self.digests: dict[str, str | None] = {}  # None: looked for, and absent.
        self._lines: dict[str, list[list[Token]]] = {}

    def find(self, name: str, beside: str | None) -> str | None:
        for directory in [beside, *self.directories] if beside else self.directories:
            path = os.path.join(directory, name)
            if path not in self.digests:
                self.digests[path] = file_digest(path)
            if self.digests[path]:
                return path
        return None

    def lines(self, path: str) -> list[list[Token]]:
        if path not in self._lines:
            self._lines[path] = logical_lines(Path(path).read_text("utf-8", "replace"), path)
        return self._lines[path]


@dataclass
class Unit:
    """A preprocessed source."""

    macros: Macros = field(default_factory=Macros)
    tokens: list[Token] = field(default_factory=list)
    system_headers: list[str] = field(default_factory=list)
    missing_headers: list[Token] = field(default_factory=list)  # The user's own, by their names.
    # Macros that were tested and found undefined, but that a missing header might have defined.
    doubtful_macros: dict[str, Token] = field(default_factory=dict)
    target_tests: list[list[Token]] = field(default_factory=list)

    def is_same_for(self, one: Target, other: Target) -> bool:
        return all(
            holds(test, one.macros, test[0]) == holds(test, other.macros, test[0])
            for test in self.target_tests
        )


@dataclass
class _Branch:
    opened_by: Token
    active: bool
    settled: bool  # An earlier branch was taken, or the whole group is skipped.


class Preprocessor:
    def __init__(self, files: Files, flags: Flags, target: Target) -> None:
        self.files = files
        self.flags = flags
        self.target = target
        self.unit = Unit()
        self._macros = self.unit.macros
        self._included_once: set[str] = set()
        self._undefined: set[str] = set()
        self._pushed: dict[str, list[Macros]] = {}
        self._pending: list[Token] = []

    def run(self, lines: list[list[Token]], directory: str) -> Unit:
        self._read(library.own_lines("predefined.h"), directory, 0)
        self._read(logical_lines(self.flags.preamble, "<flags>"), os.getcwd(), 0)
        self._read(lines, directory, 0)
        return self.unit

    def _read(self, lines: list[list[Token]], directory: str, depth: int) -> None:
        branches: list[_Branch] = []
        for line in lines:
            active = not branches or branches[-1].active
            word = text_at(line, 1)
            if line[0].text != "#":
                if active:
                    self._pending += line
            elif word in ("if", "ifdef", "ifndef"):
                taken = active and self._test(line, directory)
                branches.append(_Branch(line[0], taken, taken or not active))
            elif word in ("elif", "elifdef", "elifndef", "else", "endif"):
                if not branches:
                    raise line[0].error(f"#{word} without #if")
                if word == "endif":
                    branches.pop()
                    continue
                last = branches[-1]
                last.active = not last.settled and (word == "else" or self._test(line, directory))
                last.settled |= last.active
            elif active:
                self._obey(line, directory, depth)
        if branches:
            raise branches[-1].opened_by.error("#if without #endif")
        self._flush()

    def _flush(self) -> None:
        self.unit.tokens += self._macros.expand(self._pending)
        self._pending = []

    def _obey(self, line: list[Token], directory: str, depth: int) -> None:
        start, word, rest = line[0], text_at(line, 1), line[2:]
        if word == "error":
            raise start.error(spell(rest))
        if word == "pragma":
            self._pragma(start, rest)
        elif word in ("define", "undef", "include", "include_next"):
            if not rest:
                raise start.error(f"#{word} needs a name")
            self._flush()
            if word == "define":
                self._macros.define(rest)
                if len(rest) == 1 or rest[0].text.endswith(("_H", "_H_")):  # An include guard.
                    self.unit.doubtful_macros.pop(rest[0].text, None)
            elif word == "undef":
                self._macros.pop(rest[0].text, None)
                self._undefined.add(rest[0].text)
            else:
                self._include(rest, directory, depth)
        elif word not in ("", "line", "warning", "ident") and not word.isdigit():
            raise start.error(f"unknown directive #{word}")

    def _pragma(self, start: Token, rest: list[Token]) -> None:
        word, name = text_at(rest, 0), text_at(rest, 2).strip('"')
        if word == "once":
            self._included_once.add(os.path.realpath(start.file))
        elif word in ("unroll", "nounroll", "pack"):
            text = f"#pragma {word} {spell(self._macros.expand(rest[1:]))}"
            self._pending.append(Token(text, "directive", start.file, start.line))
        elif word == "push_macro":
            self._pushed.setdefault(name, []).append(Macros(self._macros))
        elif word == "pop_macro" and self._pushed.get(name):
            self._flush()
            self._macros.pop(name, None)
            if name in (earlier := self._pushed[name].pop()):
                self._macros[name] = earlier[name]

    def _include(self, tokens: list[Token], directory: str, depth: int) -> None:
        name, quoted, path = self._locate(tokens, directory)
        if path is None and quoted and not library.is_system_header(name):
            self.unit.missing_headers.append(tokens[0])
        if path is None:
            if library.TORCH_HEADER.fullmatch(name) and "C10_DEVICE" not in self._macros:
                self._read(library.own_lines("torch_macros.h"), directory, depth)
            self.unit.system_headers.append(name)
        elif depth > DEEPEST_INCLUDE:
            raise tokens[0].error(f'"{name}" includes itself without end')
        elif os.path.realpath(path) not in self._included_once:
            self._read(self.files.lines(path), os.path.dirname(path), depth + 1)

    def _locate(self, tokens: list[Token], directory: str) -> tuple[str, bool, str | None]:
        """The header's name, whether it was in quotes, and its path if it is the user's."""
        written = spell(self._macros.expand(tokens) if tokens[0].kind == "name" else tokens)
        quoted = written.startswith('"')
        name = written[1:].partition('"' if quoted else ">")[0].strip()
        path = self.files.find(name, directory if quoted else None)
        if path and library.is_toolkit_file(name, path):
            path = None
        return name, quoted, path

    def _test(self, line: list[Token], directory: str) -> bool:
        word, tokens = line[1].text, line[2:]
        if word.endswith("def"):
            negation = "!" if word.endswith("ndef") else ""
            tokens = line[1].replaced(f"{negation} defined") + tokens[:1]
        self._note_doubts(tokens)
        # Twice, because a macro may expand to `defined`.
        tokens = self._answer(self._macros.expand(self._answer(tokens, directory)), directory)
        if self.unit.system_headers:
            tokens = library.standard_macros().expand(tokens)
        result = holds(tokens, self.target.macros, line[0])
        if any(token.text in TARGET_MACROS for token in tokens):
            self.unit.target_tests.append(tokens)
        return result

    def _note_doubts(self, tokens: list[Token]) -> None:
        for token in tokens if self.unit.missing_headers else ():
            name = token.text
            known = name in self._macros or name in self._undefined or name in TARGET_MACROS
            if token.kind == "name" and not known and not name.startswith(("_", "defined")):
                self.unit.doubtful_macros.setdefault(name, token)

    def _answer(self, tokens: list[Token], directory: str) -> list[Token]:
        """Replace each `defined` and `__has_include` by its value."""
        result: list[Token] = []
        end = -1
        for index, token in enumerate(tokens):
            if index <= end:
                continue
            if token.text not in ("defined", "__has_include"):
                result.append(token)
                continue
            bracketed = text_at(tokens, index + 1) == "("
            end = closing(tokens, index + 1) if bracketed else index + 1
            operand = tokens[index + 1 + bracketed : end + 1 - bracketed]
            if not operand:
                raise token.error(f"{token.text} needs a name")
            if token.text == "defined":
                result += lex(self._defined(operand[0].text))
            else:
                name, _, path = self._locate(operand, directory)
                result += lex(str(int(bool(path) or library.is_system_header(name))))
        return result

    def _defined(self, name: str) -> str:
        if name in TARGET_MACROS and name not in self._macros:
            return f"({name} != 0)"  # Left open, so that it can be asked of other targets.
        standard = bool(self.unit.system_headers) and name in library.standard_macros()
        return str(int(name in self._macros or standard or name in library.COMPILER_MACROS))
