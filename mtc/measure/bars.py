"""Progress bars that stay below whatever the script prints.

Rich's own live display would take over `sys.stdout` and restyle the script's output, so Rich
only draws the lines here.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TextIO

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from mtc.measure.status import TaskStatus, figures
from mtc.measure.units import printable

_ERASE_BELOW = "\x1b[J"
_DOWN = "\x1bD"  # Scrolls if need be, and keeps the column.
_UP = "\x1b[A"
_SAVE_CURSOR = "\x1b7"
_RESTORE_CURSOR = "\x1b8"


class Bars:
    def __init__(self) -> None:
        self._terminal = sys.stderr
        self._console = Console(file=self._terminal, force_jupyter=False)
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._drawn = False
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            if stream is not None and stream.isatty():
                setattr(sys, name, _Erasing(stream, self._write_above))

    def show(self, tasks: list[TaskStatus], seconds: float) -> None:
        lines = self._lines(tasks)[: self._console.height - 2]
        room = _DOWN * len(lines) + _UP * len(lines)
        bars = "".join(f"\r\n{line}" for line in lines)
        with self._lock:
            self._send(_ERASE_BELOW + room + _SAVE_CURSOR + bars + _RESTORE_CURSOR)
            self._drawn = True

    def close(self, tasks: list[TaskStatus], seconds: float) -> None:
        for name in ("stdout", "stderr"):
            if isinstance(stream := getattr(sys, name), _Erasing):
                setattr(sys, name, stream.wrapped)
        with self._lock:
            self._drawn = False
            self._send(_ERASE_BELOW + "".join(f"{line}\n" for line in self._lines(tasks)))

    def _lines(self, tasks: list[TaskStatus]) -> list[str]:
        with self._console.capture() as capture:
            self._console.print(task_bars(tasks))
        return capture.get().splitlines()

    def _write_above(self, stream: TextIO, text: str) -> int:
        if os.getpid() != self._process:  # A fork may have copied the lock while it was held.
            return stream.write(text)
        with self._lock:
            if self._drawn:
                self._drawn = False
                self._send(_ERASE_BELOW)
            return stream.write(text)

    def _send(self, text: str) -> None:
        self._terminal.write(text)
        self._terminal.flush()


def task_bars(tasks: list[TaskStatus]) -> Table:
    grid = Table.grid(
        Column(no_wrap=True, max_width=28),
        Column(max_width=30),
        *(Column(no_wrap=True, justify="right", style=s) for s in ("", "cyan", "yellow", "red")),
        padding=(0, 2),
    )
    for task in tasks:
        bar = ProgressBar(task["calls"], task["done"], complete_style="blue")
        grid.add_row(Text(printable(task["name"])), bar, *figures(task))
    return grid


class _Erasing:
    """A stream that clears the bars away before it is written to."""

    def __init__(self, wrapped: TextIO, write: Callable[[TextIO, str], int]) -> None:
        self.wrapped = wrapped
        self._write = write

    def write(self, text: str) -> int:
        return self._write(self.wrapped, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)
