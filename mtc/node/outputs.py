"""The files of a command, from the private paths of an attempt to their final places.

An output `DIR/NAME` is written as `DIR/.mtc-HASH/ATTEMPT/NAME`. That is on the same file system, so
a rename publishes it; and the driver can find what killed workers left without hearing from them.
"""

from __future__ import annotations

import contextlib
import hashlib
import operator
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import xxhash

from mtc.model.errors import CommandFailed

# An attempt as the driver gets it. For each output: its private path, its final path and its
# `_stamp`. Then the files that the command line named and the program left unchanged,
# and those that it changed.
Written: TypeAlias = tuple[list[tuple[str, str, tuple[int, int]]], list[str], list[str]]


def identity(path: str) -> tuple[int, int, int] | None:
    """Differs after any change to a regular file. None if the path names no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    regular = stat.S_ISREG(status.st_mode)
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns) if regular else None


def content_digest(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _roots(finals: Sequence[Path]) -> dict[Path, Path]:
    """One for each folder, so that outputs that are neighbours are so in private too."""
    return {
        final.parent: final.parent / f".mtc-{xxhash.xxh3_64_hexdigest(os.fsencode(final.name))}"
        for final in reversed(finals)
    }


@contextlib.contextmanager
def private_paths(finals: Sequence[Path]) -> Iterator[list[Path]]:
    """Where one attempt writes. What it wrote is removed if the block raises."""
    token = os.urandom(6).hex()
    folders = {parent: root / token for parent, root in _roots(finals).items()}
    try:
        for folder in folders.values():
            folder.mkdir(parents=True)
        yield [folders[final.parent] / final.name for final in finals]
    except BaseException:
        for folder in folders.values():
            shutil.rmtree(folder, ignore_errors=True)
        raise


def discard(finals: Sequence[Path]) -> None:
    """Remove every attempt at these outputs."""
    for root in _roots(finals).values():
        shutil.rmtree(root, ignore_errors=True)


def publish(written: Written) -> None:
    """Move an attempt's outputs into place."""
    moves = [(Path(private), Path(final)) for private, final, _ in written[0]]
    for private, final in moves:
        if not os.path.lexists(private):
            raise CommandFailed(
                f"{final} was written as {private}, which the script can't see. All nodes must "
                "share this folder, and no other run may write the same output."
            )
        if _is_folder(final) and not private.is_dir():
            raise CommandFailed(f"The output {final} is a file, but a folder has that name")
    for private, final in moves:
        if _is_folder(private) and os.path.lexists(final):  # A rename replaces only files.
            final.rename(private.parent.with_name(os.urandom(6).hex()))
        private.replace(final)


def is_published(written: Written) -> bool:
    """Whether the files at the final paths are this attempt's."""
    return all(
        os.path.lexists(final) and any(map(operator.eq, _stamp(final), stamp))
        for _, final, stamp in written[0]
    )


def _stamp(path: str | Path) -> tuple[int, int]:
    """Every file system keeps at least one of these through a rename."""
    status = os.lstat(path)
    return status.st_ino, status.st_mtime_ns


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


class Attempt:
    """A successful run. Votes compare the contents of its files. It unpickles as `Written`."""

    def __init__(
        self, privates: list[Path], finals: list[Path], read: list[str], changed: list[str]
    ) -> None:
        self._privates, self._finals, self._named = privates, finals, (read, changed)

    def _files(self) -> Iterator[tuple[str, Path]]:
        for number, private in enumerate(self._privates):
            for path in sorted(private.rglob("*")) if private.is_dir() else [private]:
                if path.is_file():
                    yield f"{number}/{path.relative_to(private)}", path

    def __mtc_checksum__(self) -> int:
        listing = [(name, content_digest(path)) for name, path in self._files()]
        return xxhash.xxh3_64_intdigest(ascii(listing).encode())

    def __mtc_flip__(self, choice: int) -> Attempt | None:
        for _, path in self._files():
            status = path.lstat()
            # Flipping a link would damage the file that it shares.
            if stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and status.st_size:
                at, bit = divmod(choice % (8 * status.st_size), 8)
                with open(path, "r+b") as file:
                    byte = os.pread(file.fileno(), 1, at)[0]
                    os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), at)
                return self
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        outputs = [
            (str(private), str(final), _stamp(private))
            for private, final in zip(self._privates, self._finals, strict=True)
        ]
        return tuple, ([outputs, *self._named],)
