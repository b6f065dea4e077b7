"""Keeps every other process out of a journal.

SQLite's own locks belong to the process, and drop when it closes any descriptor of the file, as a
script does that copies or hashes its folder. This lock belongs to one descriptor. It covers the
whole file, so other users of SQLite respect it too.
"""

from __future__ import annotations

import errno
import fcntl
import io
import os
import struct
import sys
import time

_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)  # A `struct flock`.
_WAIT_SECONDS = 1.0  # A writer that was just killed may not have let go yet.
_RETRY_SECONDS = 0.02


def lock(file: io.FileIO) -> None:
    """Lasts until the file is closed. Raises `BlockingIOError` if another holds it."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            if sys.platform == "linux":  # Where SQLite's locks take no notice of `flock`.
                fcntl.fcntl(file, fcntl.F_OFD_SETLK, _WHOLE_FILE)
            else:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except (BlockingIOError, PermissionError):  # POSIX allows either.
            if time.monotonic() > deadline:
                raise BlockingIOError(errno.EAGAIN, "it is locked") from None
            time.sleep(_RETRY_SECONDS)
        except OSError as error:  # Lustre, NFS and Cray's DVS each have their own number for it.
            raise OSError(errno.ENOLCK, error.strerror) from error
