"""Lengths of time as people write them."""

from __future__ import annotations

import datetime
import math
import re

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_NUMBER = r"\s*(\d+(?:\.\d+)?)\s*"
_WORDS = ("d|days?", "h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?")
# Each form has the groups days, hours, minutes and seconds.
_FORMS = [
    re.compile("".join(f"(?:{_NUMBER}(?:{words}))?" for words in _WORDS)),
    re.compile(r"()(\d+):([0-5]?\d):([0-5]?\d)"),
    re.compile(r"(\d+)-(\d\d?)(?::([0-5]?\d)(?::([0-5]?\d))?)?"),
]
_LONGEST = 366 * _UNITS["d"]


def parse_duration(value: object) -> float:
    """The seconds in "30m", "1h30m", "1:30:00" or "2-00:00:00"."""
    text = (value.isoformat() if isinstance(value, datetime.time) else str(value)).strip().lower()
    if re.fullmatch(r"[1-9]\d*", text):
        raise ValueError(f'{text} has no unit; write "{text}m" or "{text}s"')
    if match := re.fullmatch(r"(\d+):(\d\d)", text):
        first, second = map(int, match.groups())
        raise ValueError(
            f'batch systems disagree about "{text}"; '
            f'write "{first}h{second}m" or "{first}m{second}s"'
        )
    for form in _FORMS:
        if match := form.fullmatch(text):
            counts = (float(count or 0) for count in match.groups())
            seconds = sum(count * unit for count, unit in zip(counts, _UNITS.values(), strict=True))
            if 0 < seconds <= _LONGEST:
                return seconds
    raise ValueError(
        f'{text!r} is not a time of up to a year, such as "30m", "1:30:00" or "2-00:00:00"'
    )


def format_duration(seconds: float) -> str:
    """Such as "1h30m"."""
    parts = []
    for name, unit in _UNITS.items():
        count = round(seconds, 3) if unit == 1 else seconds // unit
        seconds -= count * unit
        if count:
            parts.append(f"{count:g}{name}")
    return "".join(parts) or "0s"


def batch_walltime(seconds: float) -> str:
    """HH:MM:SS, rounded up to whole minutes: Parsl drops seconds, and 0 would mean no limit."""
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours:02}:{minutes:02}:00"
