"""Progress by task: bars in a terminal or notebook, plain lines in a log."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any, Protocol

from mtc.measure.status import TaskStatus, figures, foremost
from mtc.measure.units import printable

_TASKS = 8
_BAR_AFTER = 2.0
_FIRST_LINE_AFTER = 30.0
_LINE_INTERVALS = (10.0, 300.0)  # Lines grow rarer as a run goes on.


class Display(Protocol):
    def show(self, tasks: list[TaskStatus], seconds: float) -> None: ...

    def close(self, tasks: list[TaskStatus], seconds: float) -> None:
        """Leave these last figures, or with no tasks, nothing."""


class Progress:
    def __init__(self, wanted: bool | None, tasks: Callable[[float], list[TaskStatus]]) -> None:
        self._tasks = tasks
        self._asked = bool(wanted)
        self._display: Display | None = None
        self._open: Callable[[], Display] | None = None
        self._delay = 0.0 if self._asked else _BAR_AFTER
        self._busy_since: float | None = None
        if wanted is False or sys.stderr is None:
            return
        if _in_notebook():
            self._open = _Notebook
        elif not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
            self._open = _Log
            self._delay = 0.0 if self._asked else _FIRST_LINE_AFTER
        elif self._asked or not hasattr(sys, "ps1"):  # Bars would be in the way at a prompt.
            self._open = _terminal

    def update(self, now: float, busy: bool) -> None:
        try:
            if busy:
                self._show(now)
            else:
                self._rest(now)
        except (OSError, ValueError):  # Nobody reads stderr any more, which mustn't end the run.
            self._open = self._display = None

    def _show(self, now: float) -> None:
        self._busy_since = self._busy_since or now
        if self._open is not None and now - self._busy_since >= self._delay:
            self._display = self._display or self._open()
            self._display.show(foremost(self._tasks(now), _TASKS), now - self._busy_since)

    def _rest(self, now: float) -> None:
        display, self._display = self._display, None
        since, self._busy_since = self._busy_since or now, None
        if display is not None:
            stays = self._asked or isinstance(display, _Log)
            display.close(foremost(self._tasks(now), _TASKS) if stays else [], now - since)


class _Log:
    def __init__(self) -> None:
        self._due = 0.0
        self._printed: dict[str, int] = {}  # Calls, of tasks that were shown as finished.

    def show(self, tasks: list[TaskStatus], seconds: float) -> None:
        if seconds >= self._due:
            shortest, longest = _LINE_INTERVALS
            self._due = seconds + min(max(seconds, shortest), longest)
            self.close(tasks, seconds)

    def close(self, tasks: list[TaskStatus], seconds: float) -> None:
        for task in tasks:
            if self._printed.get(task["name"]) != task["calls"]:
                details = ", ".join(filter(None, figures(task)))
                line = f"mtc: {seconds:.0f} s: {printable(task['name'])} {details}"
                print(line, file=sys.stderr, flush=True)
            if task["done"] == task["calls"]:
                self._printed[task["name"]] = task["calls"]


class _Notebook:
    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, tasks: list[TaskStatus], seconds: float) -> None:
        from IPython.display import HTML, display

        from mtc.measure.page import environment

        rows = [(task, figures(task)) for task in tasks]
        content = HTML(environment().get_template("progress.html").render(rows=rows))
        if self._handle is None:
            self._handle = display(content, display_id=True)
        else:
            self._handle.update(content)

    close = show


def _terminal() -> Display:
    from mtc.measure.bars import Bars

    return Bars()


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
