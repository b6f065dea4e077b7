"""How the script's process ends: SIGTERM as an exception, and a truthful exit code."""

from __future__ import annotations

import ctypes
import math
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

_LONGEST_SLEEP_SECONDS = 0.2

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


def interruptibly(wait: Callable[[float], bool], timeout: float | None) -> bool:
    """Call `wait` with short limits until it gives True, or the time is up.

    A signal that comes just before a lock's wait, or goes to another thread, doesn't end that wait.
    """
    left = math.inf if timeout is None else max(timeout, 0)
    deadline = time.monotonic() + left
    while not wait(min(left, _LONGEST_SLEEP_SECONDS)):
        if (left := deadline - time.monotonic()) <= 0:
            return False
    return True


def exit_with(code: int) -> None:
    """Set the exit code from an `atexit` handler, which Python itself doesn't allow.

    The C library ends the process with it after Python has finished, so files are flushed first.
    """
    if not hasattr(sys, "ps1"):
        library = ctypes.CDLL(None)
        library.__cxa_atexit(library._exit, ctypes.c_void_p(code), None)
