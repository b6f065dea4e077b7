"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5 and 1 234,5."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MARK_NAMES = {".": "decimal point", ",": "decimal comma"}
OTHER_MARK = {".": ",", ",": "."}
_GAPS = " '\u00a0\u2009\u202f\u2019"  # What may stand between thousands, besides the other mark.


class Convention(NamedTuple):
    """A table's decimal mark, and how far to trust it when a cell reads both ways."""

    mark: str = "."
    certain: bool = True
    chosen: bool = False  # By the user, so no cell can overrule it.


class BadCell(Exception):
    """A cell that can't be used. `problem` continues a sentence that starts with its value."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(problem)
        self.position = position
        self.problem = problem


def refuse(bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise BadCell(int(bad.argmax()), problem)


def pattern(mark: str) -> str:
    """A regular expression for a number that has this decimal mark."""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{OTHER_MARK[mark]}{_GAPS}]\d{{3}})+)"
    digits = rf"({whole}([{mark}]\d*)?|[{mark}]\d+)"
    return rf"^[-+\x{{2212}}]?({digits}([eE][-+]?\d+)?|(?i:inf|infinity))$"


def matches(text: pa.Array, expression: str) -> np.ndarray:
    return pc.match_substring_regex(text, expression).to_numpy(zero_copy_only=False)


def is_number(text: pa.Array) -> np.ndarray:
    return matches(text, f"{pattern('.')}|{pattern(',')}")


class Numerals:
    """A column of text, and the decimal marks with which each cell can be read."""

    def __init__(self, text: pa.Array) -> None:
        self.text = text
        self._fits = {mark: matches(text, pattern(mark)) for mark in MARK_NAMES}
        self.valid = self._fits["."] | self._fits[","]

    def proofs(self) -> dict[str, int]:
        """For each mark, the first cell that can be read with no other: 0,5 but not 1,234."""
        only = {mark: self._fits[mark] & ~self._fits[OTHER_MARK[mark]] for mark in MARK_NAMES}
        return {mark: int(cells.argmax()) for mark, cells in only.items() if cells.any()}

    def plain(self, convention: Convention, whole: bool) -> pa.Array:
        """The cells as a program would write them. `whole` says that integers are expected."""
        refuse(~self.valid, "is not a number")
        mark = self._mark(convention, whole)
        if mark == "." and not matches(self.text, rf"^\+|[,{_GAPS}\x{{2212}}]").any():
            return self.text
        text = pc.replace_substring_regex(self.text, rf"^\+|[{OTHER_MARK[mark]}{_GAPS}]", "")
        return pc.replace_substring(pc.replace_substring(text, mark, "."), "\u2212", "-")

    def _mark(self, convention: Convention, whole: bool) -> str:
        if convention.chosen:
            refuse(~self._fits[convention.mark], f"has no {MARK_NAMES[convention.mark]}")
            return convention.mark
        proofs = self.proofs()
        if len(proofs) == 2:
            first, second = sorted(proofs, key=proofs.__getitem__)
            raise BadCell(
                proofs[second],
                f"has a {MARK_NAMES[second]}, but '{self.text[proofs[first]]}' above it has a "
                f"{MARK_NAMES[first]}; use one of them throughout",
            )
        if proofs:
            return next(iter(proofs))
        # Any mark left is followed by three digits. Only in a column of integers can it
        # safely be taken to separate thousands, and only if the table's own mark is known.
        if not (whole and convention.certain):
            doubtful = ".," if whole else OTHER_MARK[convention.mark]
            refuse(
                matches(self.text, f"[{doubtful}]"),
                "could have decimals or thousands; say which mark is the decimal one, "
                "as in --decimal . or decimal='.'",
            )
        return convention.mark


def agreed(columns: Iterable[Numerals], default: Convention) -> Convention:
    """The convention that a table's columns prove, or else its format's."""
    proven = {mark for column in columns for mark in column.proofs()}
    if default.chosen or not proven:
        return default
    return Convention(proven.pop()) if len(proven) == 1 else default._replace(certain=False)
