"""Which call writes which file."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from mtc.language.future import Future
from mtc.language.intake import Intake
from mtc.model.atoms import ATOMS
from mtc.model.values import record

_LONGEST_PATH = 4096
_TAKEN = (
    "{path} is already an output of a call of {rival}. Give each output a name of its own, by "
    "putting the arguments that differ into it, as in out={{'log': 'run-{{seed}}.txt'}}."
)
_WOULD_DELETE = (
    "the output {path} replaces that folder as a whole, so it would delete {inner}, an output of "
    "a call of {rival}. Put that file beside the folder, or have a later call write it."
)

ByPath = dict[str, "Claim"]
# For each folder, the claimed paths right inside it and the folders that lead to any.
ByFolder = dict[str, set[str]]


@dataclass(eq=False)
class Claim:
    """One call's outputs. An engine's `claims` has it under each path, and under its future."""

    task_name: str
    paths: dict[str, Path]
    future: Future | None = None  # None until the call has been made.
    waits: bool = False  # Whether it was made before the calls that it needs were done.

    @property
    def value(self) -> Any:
        return record(tuple(self.paths), list(self.paths.values()))

    @property
    def failed(self) -> bool:
        return self.future is not None and self.future._failure() is not None

    def holds(self, path: str) -> bool:
        """A call gives a path up by failing, or when the file that it wrote is deleted."""
        done = self.future is not None and self.future.done()
        return not self.failed and (not done or os.path.lexists(path))


def _key(path: str | PurePath) -> str:
    """One spelling for all that name a file. The last part is what an output replaces."""
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(folder), name)


def stake(intake: Intake, claims: Sequence[Claim]) -> None:
    """Reserve the paths of all these calls, or of none."""
    wanted = _by_path(claims)
    with intake.lock:
        _refuse_clashes(wanted, intake.claims, intake.claimed_in)
        for key, claim in wanted:
            _enter(key, claim, intake.claims, intake.claimed_in)


def check(claims: Sequence[Claim]) -> None:
    """Refuse calls whose paths clash with each other's."""
    _refuse_clashes(_by_path(claims), {}, {})


def _by_path(claims: Sequence[Claim]) -> list[tuple[str, Claim]]:
    """Within a call, a folder comes after what is in it, so that it always clashes."""
    return [
        (key, claim)
        for claim in claims
        for key in sorted(map(_key, claim.paths.values()), reverse=True)
    ]


def _refuse_clashes(wanted: list[tuple[str, Claim]], earlier: ByPath, earlier_in: ByFolder) -> None:
    staked: ByPath = {}
    staked_in: ByFolder = {}
    for key, claim in wanted:
        for path in itertools.chain([key], _inside(key, staked_in), _inside(key, earlier_in)):
            if (rival := staked.get(path) or earlier.get(path)) and rival.holds(path):
                problem = (_TAKEN if path == key else _WOULD_DELETE).format(
                    path=key, inner=path, rival=rival.task_name
                )
                raise ValueError(f"{claim.task_name}: {problem}")
        _enter(key, claim, staked, staked_in)


def _enter(key: str, claim: Claim, by_path: ByPath, by_folder: ByFolder) -> None:
    by_path[key] = claim
    while (folder := os.path.dirname(key)) != key and key not in by_folder.get(folder, ()):
        by_folder.setdefault(folder, set()).add(key)
        key = folder


def _inside(folder: str, by_folder: ByFolder) -> Iterator[str]:
    for path in by_folder.get(folder, ()):
        yield path
        yield from _inside(path, by_folder)


def fulfil(intake: Intake, claim: Claim, future: Future) -> None:
    claim.future = future
    if claim.paths:
        intake.claims[f"#{future._ref}"] = claim


def withdraw(intake: Intake, claims: Sequence[Claim]) -> None:
    """Free the paths of calls that were never made."""
    for claim in claims:
        for path in claim.paths.values() if claim.future is None else ():
            intake.claims.pop(_key(path), None)


def is_superseded(intake: Intake, claim: Claim) -> bool:
    """Whether the call failed and has been made again."""
    return any(intake.claims.get(_key(path)) is not claim for path in claim.paths.values())


def claim_behind(future: Future) -> Claim | None:
    """If it is a command's future, that command's outputs."""
    return future._intake.claims.get(f"#{future._ref}")


def writers(intake: Intake, value: Any) -> list[Future]:
    """The calls that write a file named in `value`, or a folder that such a file is in."""
    found = {}
    for path in _paths_in(value, set()) if intake.claims else ():
        key = _key(path)
        for part in (key, *map(str, PurePath(key).parents)):
            if (claim := intake.claims.get(part)) and claim.future is not None:
                found[claim] = claim.future
    return list(found.values())


def _paths_in(value: Any, seen: set[int]) -> Iterator[str | PurePath]:
    if isinstance(value, str | PurePath):
        if 0 < len(text := os.fspath(value)) < _LONGEST_PATH and "\0" not in text:
            yield value
    elif isinstance(value, list | tuple | set | frozenset | dict) and id(value) not in seen:
        seen.add(id(value))
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) is str or type(item) not in ATOMS:
                yield from _paths_in(item, seen)
