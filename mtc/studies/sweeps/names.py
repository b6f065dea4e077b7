"""Which column belongs to which parameter."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Collection, Container, Hashable, Sequence

from mtc.studies.sweeps.errors import TableError


def plain(name: Hashable) -> str:
    """A name without what people vary: "Time Step", "time_step" and "timeStep" are one."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def assign(
    parameters: Collection[str], headings: Sequence[Hashable], source: str
) -> dict[str, int]:
    """The position of each parameter's column. An exact name wins, so `t` and `T` can coexist."""
    spellings = [str(heading).strip() for heading in headings]
    positions: dict[str, int] = {}
    for name in parameters:
        found = [at for at, spelling in enumerate(spellings) if spelling == name] or [
            at
            for at, spelling in enumerate(spellings)
            if spelling not in parameters and plain(spelling) == plain(name)
        ]
        if len(found) > 1:
            rivals = " and ".join(f"'{spellings[at]}' (column {at + 1})" for at in found)
            raise TableError(f"{source}: {rivals} both name the parameter '{name}'; rename one")
        for rival, at in positions.items():
            if at in found:
                raise TableError(
                    f"{source}: column '{spellings[at]}' could be the parameter '{rival}' or "
                    f"'{name}'; spell it as the task does"
                )
        if found:
            positions[name] = found[0]
    return positions


def lookalike(name: str, headings: Collection[Hashable]) -> Hashable | None:
    """The heading that was probably meant for `name`: a misspelling, or one with a unit."""
    by_stem = {plain(re.split(r"[(\[/]", str(heading))[0]): heading for heading in headings}
    close = difflib.get_close_matches(plain(name), by_stem, n=1, cutoff=0.8)
    return by_stem[close[0]] if close else None


def unused(name: str, suffix: str, taken: Container[Hashable]) -> str:
    """`name`, with `suffix` added as often as it takes to be new."""
    while name in taken:
        name += suffix
    return name
