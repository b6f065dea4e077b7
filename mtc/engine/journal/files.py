"""The files that a call depends on, and whether they are still as they were."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import xxhash

from mtc.engine.journal.sources import file_of
from mtc.node.outputs import content_digest, identity

MOST_HASHED_BYTES = 1 << 22  # Larger files are known by their sizes and times.
MOST_LISTED_FILES = 10_000
ABSENT = "absent"
_MADE = "made "  # Begins the state of an output folder, before the time of its newest file.
_LONGEST_PATH = 4096
_SETTLED_NANOSECONDS = 2 * 10**9  # A file this old can't change again without a new timestamp.
_MOST_LOOKS = 256  # Beyond this many names, one listing is cheaper than a look for each.
_MOST_CACHED = 1 << 16
_LISTING_SHARE = 20  # Folders are listed again in at most this part of the time: 1 in 20.


class Mention(NamedTuple):
    """A `Path` among the arguments, one that the code captured, or text that may be a path."""

    path: str
    how: Literal["path", "captured", "text"]


class Condition(NamedTuple):
    """How a file must be for a stored result to hold. Unless `required`, it may also be gone."""

    path: str
    state: str
    required: bool


Conditions: TypeAlias = tuple[Condition, ...]


class Sighting(NamedTuple):
    state: str
    folder_time: int | None = None


_NOTHING = Sighting(ABSENT)
Survey: TypeAlias = dict[Mention, Sighting]  # Taken before calls run.


def may_name_file(text: str) -> bool:
    """Whether it has a slash or a suffix. Other text needs `bare_file_names`."""
    if len(text) >= _LONGEST_PATH or ("." not in text and "/" not in text) or "\n" in text:
        return False
    stem, _, suffix = text.rpartition(".")
    is_number = suffix[:1].isdigit() and stem.lstrip("-").isdigit()
    return "/" in text or (suffix.isalnum() and not is_number)


def likely_file_names(texts: Iterable[str]) -> list[str]:
    """Of a long column, only those that exist now, or each would be looked for again and again."""
    names = list(filter(may_name_file, texts))
    return list(filter(os.path.isfile, names)) if len(names) > _MOST_LOOKS else names


def bare_file_names(items: Iterable[object]) -> set[str]:
    """Those of these arguments that name a file in the working directory, such as "POSCAR"."""
    words = {item for item in items if type(item) is str}
    if len(words) > _MOST_LOOKS:
        with contextlib.suppress(OSError):  # A folder that can't be listed may still be searched.
            words.intersection_update(os.listdir())
    return {word for word in words if "/" not in word and os.path.isfile(word)}


class Files:
    def __init__(self, journal: Path) -> None:
        self._journal = os.path.realpath(journal)
        script = file_of(sys.modules.get("__main__"))
        self._busy = [Path(os.path.realpath(path)) for path in (journal, script) if path]
        self._digests: dict[str, tuple[tuple[int, int, int], str]] = {}
        self._listings: dict[str, tuple[float, str]] = {}

    def state(self, path: str) -> str:
        try:
            if (known := identity(path)) is not None:
                return self._file_state(path, known)
            return self._folder_state(path) if os.path.isdir(path) else ABSENT
        except OSError as error:
            return f"unreadable {error.errno}"

    def _file_state(self, path: str, known: tuple[int, int, int]) -> str:
        size, _, changed = known
        if (cached := self._digests.get(path)) and cached[0] == known:
            return cached[1]
        if os.path.realpath(path) == self._journal:  # It changes with every run.
            return "journal"
        if size > MOST_HASHED_BYTES:
            return "large {} {} {}".format(*known)
        state = f"file {content_digest(path)}"
        if time.time_ns() - changed > _SETTLED_NANOSECONDS:
            if len(self._digests) >= _MOST_CACHED:
                self._digests.clear()
            self._digests[path] = known, state
        return state

    def _folder_state(self, path: str) -> str:
        real = os.path.realpath(path)
        if any(busy.is_relative_to(real) for busy in self._busy):  # It changes with every run.
            return "project"
        began = time.monotonic()
        listing = list(itertools.islice(_listing(path), MOST_LISTED_FILES))
        state = f"folder {_digest(listing)}"
        if len(self._listings) >= _MOST_CACHED:
            self._listings.clear()
        if len(listing) > 100:
            self._listings[path] = began + _LISTING_SHARE * (time.monotonic() - began), state
        return state

    def state_as_made(self, path: str, newest: int | None = None) -> str:
        """Like `state`, but a folder may gain newer files, such as a later command's outputs."""
        if not os.path.isdir(path):
            return self.state(path)
        files = ((name, facts[0], facts[1]) for name, facts in _listing(path) if facts)
        own = (file for file in files if newest is None or file[-1] <= newest)
        listing = list(itertools.islice(own, MOST_LISTED_FILES))
        return f"{_MADE}{max((file[-1] for file in listing), default=0)} {_digest(listing)}"

    def sight(self, mention: Mention) -> Sighting:
        path = mention.path
        if mention.how == "text" and identity(path) is None:
            return _NOTHING
        return Sighting(self.state(path), _modified(path) if os.path.isdir(path) else None)

    def condition(self, mention: Mention, before: Sighting | None) -> Condition | None:
        """What a call that has just finished depends on. A file that it changed is no input."""
        path = mention.path
        if before is not None and before.folder_time is not None:
            until, state = self._listings.get(path, (0.0, ""))
            same = _modified(path) == before.folder_time
            same = same and before.state == (
                state if time.monotonic() < until else self.state(path)
            )
            return Condition(path, before.state, mention.how == "path") if same else None
        if before is not None and mention.how != "text" and os.path.isdir(path):
            return None
        if mention.how == "path" and before is not None and before.state != ABSENT:
            return Condition(path, before.state, True)
        after = self.sight(mention)
        if mention.how == "path":
            return Condition(path, after.state, True)
        unchanged = after.state != ABSENT and (before is None or before == after)
        return Condition(path, after.state, False) if unchanged else None

    def hold(self, conditions: Iterable[Condition], states: dict[str, str]) -> bool:
        """`states` keeps what is learnt, for other calls with the same files."""
        for path, state, required in conditions:
            if state.startswith(_MADE):
                now = self.state_as_made(path, int(state.split()[1]))
            else:
                now = states.get(path) or states.setdefault(path, self.state(path))
            if now != state and (required or now != ABSENT):
                return False
        return True


def _digest(listing: list[Any]) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(listing).encode())


def _modified(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def _listing(folder: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".mtc-"))
        yield parent[len(folder) :], ()
        for name in sorted(names):
            path = os.path.join(parent, name)
            yield path[len(folder) :], (identity(path) or ())[:2]
