"""Silences a call's second run, since its first has printed already."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO

_output: list[TextIO] = []  # In a worker, its own.


def give_python_its_own_output() -> None:
    """With a descriptor to itself, it can be silenced while kernels go on printing."""
    sys.stdout = os.fdopen(os.dup(1), "w", 1, "utf-8", "backslashreplace")
    _output.append(sys.stdout)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """`sys.stdout` stays the same object, since a log's handler may keep it for later calls."""
    (stream,) = _output
    stream.flush()
    descriptor = stream.fileno()
    with open(os.dup(descriptor), "wb", 0) as loud, open(os.devnull, "wb", 0) as silent:
        os.dup2(silent.fileno(), descriptor, inheritable=False)
        try:
            yield
        finally:
            stream.flush()
            os.dup2(loud.fileno(), descriptor, inheritable=False)
