"""The user's own modules, for nodes that can't see the folders that they are in."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

MOST_BYTES = 16 << 20  # Of all the source in one folder.
_MOST_ENTRIES = 10_000  # Files of any kind that are looked at in one package.


class Source(NamedTuple):
    """A top-level module, or a package with all its Python files."""

    root: str
    files: dict[str, bytes]  # By path under the root.


class Sources:
    """Reads each module once, so that every node gets the same version."""

    def __init__(self) -> None:
        self.found: list[Source] = []
        self._seen: set[Path] = set()
        self._room: dict[str, int] = {}
        self._imports: dict[tuple[str, ...], int] = {}

    def look_in(self, path: tuple[str, ...]) -> None:
        if self._imports.get(path) == len(sys.modules):
            return
        self._imports[path] = len(sys.modules)
        for root in filter(_is_users, path):
            entries = [entry for entry in Path(root).iterdir() if entry not in self._seen]
            for entry in sorted(entries, key=lambda entry: entry.stem not in sys.modules):
                if _is_importable(entry):
                    self._seen.add(entry)
                    with contextlib.suppress(OSError):  # Then nor could the script import it.
                        self._read(root, entry)

    def _read(self, root: str, entry: Path) -> None:
        paths = [entry] if entry.suffix else itertools.islice(entry.rglob("*"), _MOST_ENTRIES)
        files = [path for path in paths if path.suffix == ".py" and os.path.isfile(path)]
        room = self._room.get(root, MOST_BYTES) - sum(path.stat().st_size for path in files)
        if room >= 0:
            self._room[root] = room
            texts = {str(path.relative_to(root)): path.read_bytes() for path in files}
            self.found.append(Source(root, texts))


def _is_users(root: str) -> bool:
    path = Path(root)
    standard = path.is_relative_to(Path(os.__file__).parent)
    installed = standard or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return not installed and os.path.isdir(root) and os.access(root, os.R_OK | os.X_OK)


def _is_importable(entry: Path) -> bool:
    if not entry.stem.isidentifier() or entry.name == "mtc":
        return False
    if entry.suffix:
        return entry.suffix == ".py" and os.path.isfile(entry)
    namespace = getattr(sys.modules.get(entry.name), "__path__", ())
    return os.path.isfile(entry / "__init__.py") or str(entry) in namespace


class Copies:
    """On a node: the modules that it lacks, or has another version of."""

    def __init__(self) -> None:
        self._folders: dict[str, str] = {}

    def add(self, source: Source) -> None:
        # Where the original will do, `__file__` leads to the data beside it.
        if all(_holds(Path(source.root, name), text) for name, text in source.files.items()):
            return
        if source.root not in self._folders:
            self._folders[source.root] = tempfile.mkdtemp(prefix="mtc-modules-")
        for name, text in source.files.items():
            copy = Path(self._folders[source.root], name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(text)

    def ahead_of(self, path: tuple[str, ...]) -> tuple[str, ...]:
        """An import path with each folder of copies before its original."""
        pairs = ((self._folders.get(root), root) for root in path)
        return tuple(folder for pair in pairs for folder in pair if folder is not None)

    def remove(self) -> None:
        while self._folders:
            shutil.rmtree(self._folders.popitem()[1], ignore_errors=True)


def _holds(path: Path, text: bytes) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK) and path.read_bytes() == text
