"""The engine's own exceptions."""


class Error(Exception):
    """Base of every error that mtc itself raises."""


class CompileError(Error):
    """A kernel could not be compiled, or no compiler was found."""


class DependencyFailed(Error):
    """A call was skipped because a call that it needs failed. The root is `__cause__`."""


class DeviceFault(Error):
    """A call crashed its worker, overran a buffer, wrote to an input or did not fit."""


class TaskTimeout(Error):
    """A call ran for longer than its task's `timeout`."""


class Disagreement(Error):
    """No two runs of a call gave the same result."""


class CommandFailed(Error):
    """A program exited with an error, or without writing its outputs."""

    def __init__(self, message: str, returncode: int | None = None, stderr: str = "") -> None:
        super().__init__(message)
        self.returncode = returncode
        self.stderr = stderr


class BadSetting(Error, ValueError):
    """An engine was given a number of devices or slots that makes no sense."""


class SiteError(Error):
    """The devices or the batch system that were asked for can't be used."""


class JournalError(Error):
    """The journal can't be opened or written."""


class WorkflowFailed(Error):
    """Calls failed and nothing looked at their futures. The first failure is `__cause__`."""
