"""Figures and names, written for people."""

from __future__ import annotations


def duration(seconds: float | None) -> str:
    if not seconds:
        return "-"
    if seconds >= 3600:
        return f"{seconds // 3600:.0f} h {seconds % 3600 // 60:02.0f} min"
    if seconds >= 120:
        return f"{seconds // 60:.0f} min {seconds % 60 // 1:02.0f} s"
    return _scaled(seconds * 1e9, ("ns", "µs", "ms", "s"))


def size(nbytes: float) -> str:
    return _scaled(nbytes, ("B", "kB", "MB", "GB", "TB")) if nbytes else "-"


def rate(per_second: float) -> str:
    return _scaled(per_second, ("", "k", "M", "G")).replace(" ", "") + "/s" if per_second else "-"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def printable(text: str) -> str:
    """Users' names may hold control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _scaled(value: float, units: tuple[str, ...]) -> str:
    """Three significant digits, in the first of these units (1,000 apart) that they fit."""
    step = 0
    while value >= 999.5 and step < len(units) - 1:
        value /= 1000
        step += 1
    return f"{value:.3g} {units[step]}"
