"""Which error ends a command with which code."""

from __future__ import annotations

import click

from mtc.model.errors import CompileError, Error, JournalError, SiteError

TASK_FAILED = 1
BAD_CONFIGURATION = 2
INTERRUPTED = 130


def is_misconfiguration(error: BaseException) -> bool:
    """Those of mtc's errors that are also a `ValueError` are about its input."""
    kinds = SiteError | JournalError | CompileError | ValueError
    return isinstance(error, Error) and isinstance(error, kinds)


class Failure(click.ClickException):
    """One of mtc's own errors, told without a traceback."""

    def __init__(self, error: Error) -> None:
        super().__init__(str(error))
        code = BAD_CONFIGURATION if is_misconfiguration(error) else TASK_FAILED
        self.exit_code = code  # type: ignore[misc]
