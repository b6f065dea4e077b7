"""Checks made before a run on the files that it will write at its end."""

from __future__ import annotations

import os
from pathlib import Path

REPORT_SUFFIXES = (".html", ".json", ".txt")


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


def check_report_path(path: str | os.PathLike[str]) -> Path:
    if Path(path).suffix.lower() not in REPORT_SUFFIXES:
        raise ValueError(f"Can't write the report to {path}: end its name in .html, .json or .txt.")
    return check_writable(path, "the report")
