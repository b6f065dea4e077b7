"""How the script's process ends: SIGTERM as an exception, and a truthful exit code."""

from __future__ import annotations

import ctypes
import signal
import sys
import threading
from typing import Any

terminated = threading.Event()


class Terminated(SystemExit):
    pass


def _on_terminate(number: int, frame: Any) -> None:
    terminated.set()
    raise Terminated(128 + number)


def _swap(old: Any, new: Any) -> None:
    """A handler of the script's own is left alone."""
    if (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) is old
    ):
        signal.signal(signal.SIGTERM, new)


def catch_terminate() -> None:
    _swap(signal.SIG_DFL, _on_terminate)


def release_terminate() -> None:
    _swap(_on_terminate, signal.SIG_DFL)


def exit_with(code: int) -> None:
    """Set the exit code from an `atexit` handler, which Python itself doesn't allow.

    The C library ends the process with it after Python has finished, so files are flushed first.
    """
    if not hasattr(sys, "ps1"):
        library = ctypes.CDLL(None)
        library.__cxa_atexit(library._exit, ctypes.c_void_p(code), None)
