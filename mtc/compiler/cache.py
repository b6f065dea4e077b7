"""The compile cache: entries named by content, checksummed, and built by one process each."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import xxhash

_PACKAGE = Path(__file__).parent
INCLUDE = _PACKAGE / "include"
_CHECKSUM_BYTES = 16
_DAY_SECONDS = 24 * 3600
_KEPT_UNUSED_DAYS = 30
# An entry, or a file that stands beside one. The folder may hold other people's files too.
_OWN_FILE = re.compile(r"mtc-[0-9a-f]{32}(\..*)?")


def cache_directory() -> Path:
    """Where compiled kernels are kept: `MTC_CACHE_DIR`, else the user's cache folder."""
    if chosen := os.environ.get("MTC_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("mtc")


def digest(*parts: object) -> str:
    """A hash of plain values: text, bytes, numbers, and tuples or lists of them."""
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def file_digest(path: str) -> str | None:
    """A hash of the file's contents, or None if it can't be read."""
    try:
        return xxhash.xxh3_128_hexdigest(Path(path).read_bytes())
    except OSError:
        return None


def path_of(key: tuple[object, ...]) -> Path:
    """It is removed once it has long been unused, as is any file whose name extends it by a dot."""
    return cache_directory() / f"mtc-{digest(_own_digest(), key)}"


def cached(
    key: tuple[object, ...],
    build: Callable[[], bytes],
    is_current: Callable[[bytes], bool] = lambda _: True,
) -> bytes:
    """The bytes stored under `key`, built first if they are missing, damaged or out of date."""
    path = path_of(key)
    if (data := _read(path)) is not None and is_current(data):
        return data
    with _turn_to_build(path):
        if (data := _read(path)) is not None and is_current(data):
            return data
        data = build()
        try:
            publish(path, data + xxhash.xxh3_128_digest(data))
        except OSError as error:
            warnings.warn(
                f"The compile cache {path.parent} can't be written ({error.strerror}), so kernels "
                "are compiled anew each time. Set MTC_CACHE_DIR to a writable folder.",
                RuntimeWarning,
                stacklevel=1,
            )
    _prune(path.parent)
    return data


def publish(path: Path, data: bytes) -> None:
    """Write a file so that readers see all of it or none."""
    descriptor, draft = tempfile.mkstemp(".part", f"{path.name}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


@functools.cache
def _own_digest() -> str:
    """Any change to this package or its headers retires what it built before."""
    files = sorted([*_PACKAGE.rglob("*.py"), *INCLUDE.rglob("*.h")])
    return digest([file_digest(str(file)) for file in files])


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    data, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    if xxhash.xxh3_128_digest(data) != checksum:
        return None
    with contextlib.suppress(OSError):  # The cache may be read-only.
        if _age_in_days(path) > 1:
            os.utime(path)  # Access times are seldom kept, so this marks the use.
    return data


def _age_in_days(path: Path) -> float:
    return (time.time() - path.stat().st_mtime) / _DAY_SECONDS


def _prune(folder: Path) -> None:
    """Look at most once a day. Whoever wants an entry just as it goes builds it again."""
    stamp = folder / "mtc-pruned"
    with contextlib.suppress(OSError):
        if stamp.exists() and _age_in_days(stamp) < 1:
            return
        stamp.touch()
        for path in folder.iterdir():
            with contextlib.suppress(OSError):  # Another process may be pruning too.
                if _OWN_FILE.fullmatch(path.name) and _age_in_days(path) > _KEPT_UNUSED_DAYS:
                    path.unlink()


@contextlib.contextmanager
def _turn_to_build(path: Path) -> Iterator[None]:
    """The lock only saves work, so where the file system has none, everyone builds."""
    lock = path.with_suffix(".lock")
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(lock.open("ab")), fcntl.LOCK_EX)
            stack.callback(lock.unlink, missing_ok=True)
        yield
