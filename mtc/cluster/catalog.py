"""Where site files are found."""

from __future__ import annotations

import difflib
import os
from collections.abc import Collection, Iterable
from pathlib import Path

import platformdirs

from mtc.model.errors import SiteError

ALLOCATION = "allocation"


def shipped_folder() -> Path:
    package = Path(__file__).parents[1]
    in_wheel = package / "sites"
    return in_wheel if in_wheel.is_dir() else package.parent / "sites"


def site_folders() -> list[Path]:
    """The folders that are searched for a name, in order."""
    named = [Path(part) for part in os.environ.get("MTC_SITE_PATH", "").split(os.pathsep) if part]
    return [*named, platformdirs.user_config_path("mtc") / "sites", shipped_folder()]


def list_sites() -> dict[str, Path]:
    """The name and the file of every site that can be used by name."""
    paths = [path for folder in reversed(site_folders()) for path in folder.glob("*.toml")]
    return dict(sorted({path.stem: path for path in paths}.items()))


def find_site(
    site: str | os.PathLike[str], beside: Path = Path(), skip: Collection[Path] = ()
) -> Path:
    """The file for a name or a path. Names pass over `skip`, so a file can extend its namesake."""
    text = os.fspath(site)
    if not isinstance(site, str) or os.sep in text or text.endswith(".toml"):
        path = (beside / os.path.expanduser(text)).resolve()
        if not path.is_file():
            raise SiteError(f"there is no site file {path}")
        return path
    found = [(folder / f"{text}.toml").resolve() for folder in site_folders()]
    found = [path for path in found if path.is_file()]
    if found:
        return next((path for path in found if path not in skip), found[-1])
    names = [*list_sites(), ALLOCATION]
    raise SiteError(
        f"there is no site named {text!r}. {suggestion(text, names)} "
        f"Name one of {', '.join(names)}, or give the path of a .toml file"
    )


def suggestion(word: object, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(str(word).lower(), list(choices), n=1, cutoff=0)
    return f"Did you mean {nearest[0]!r}?"
