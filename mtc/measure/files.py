"""The files that a run writes at its end, and the checks made on them before it starts."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

TEXT_SUFFIXES = (".html", ".json", ".txt")


def check_writable(path: str | os.PathLike[str], what: str) -> Path:
    """The absolute path, so that a script which changes its directory doesn't move the file."""
    path = Path(path).expanduser().absolute()
    problem = f"Can't write {what} to {path}"
    if path.is_dir():
        raise IsADirectoryError(f"{problem}: it is a folder. Give a file's name.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{problem}: there is no such folder. Make it, or choose another.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise PermissionError(f"{problem}: permission is denied. Choose another place.")
    return path


def check_savable(
    path: str | os.PathLike[str], what: str = "the report", suffixes: Sequence[str] = TEXT_SUFFIXES
) -> Path:
    if Path(path).suffix.lower() not in suffixes:
        endings = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise ValueError(f"Can't write {what} to {path}: end its name in {endings}.")
    return check_writable(path, what)


def save_text(figures: Any, path: Path) -> None:
    """Write a report or a study's results, in the form that the suffix names."""
    write = {".html": figures.to_html, ".json": figures.to_json, ".txt": figures.__repr__}
    text = write[path.suffix.lower()]() + "\n"
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
