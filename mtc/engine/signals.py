"""Turns SIGTERM into an exception while an engine runs, so that it can end well."""

from __future__ import annotations

import signal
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
