"""Silences a call's second run, since its first has printed already."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator

_STANDARD_OUTPUT = 1
_C_LIBRARY = ctypes.CDLL(None)


def flush_output() -> None:
    sys.stdout.flush()
    _C_LIBRARY.fflush(None)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """`sys.stdout` stays the same object, since a log's handler may keep it for later calls."""
    flush_output()
    with open(os.dup(_STANDARD_OUTPUT), "wb", 0) as loud, open(os.devnull, "wb", 0) as silent:
        os.dup2(silent.fileno(), _STANDARD_OUTPUT)
        try:
            yield
        finally:
            flush_output()
            os.dup2(loud.fileno(), _STANDARD_OUTPUT)
