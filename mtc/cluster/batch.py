"""Submits, watches and cancels batch jobs. Every method blocks."""

from __future__ import annotations

import re
import shlex
import subprocess
import textwrap
from typing import Any, Literal

from parsl.jobs.states import JobState
from parsl.providers.cluster_provider import ClusterProvider

from mtc.cluster.folder import RunFolder
from mtc.cluster.providers import provider_arguments, provider_class
from mtc.cluster.site import Site
from mtc.model.errors import SiteError

State = Literal["queued", "running", "ended"]

_ASKING = ("squeue", "qstat", "bjobs")
# How they fail for a job that has ended. They still list the others.
_GONE = re.compile("Invalid job id|Unknown Job Id|Job has finished|> is not found")
_SUSPENDED = re.compile(r"\b[PSU]SUSP\b")  # Parsl takes these states of LSF's for cancelled.


class _Shell(ClusterProvider):
    """Stands between a Parsl provider and the commands that it runs."""

    complaint = ""  # What the last command said, which some providers only log.
    command = ""
    rehearsing = False

    def execute_wait(self, command: str, timeout: float | None = None) -> tuple[int, str, str]:
        self.command, self.complaint = command, ""
        # Parsl prefers sacct, which can lag behind sbatch; a job missing there counts as ended.
        if self.rehearsing or command == "sacct -X":
            return 1, "", ""
        if command.startswith(_ASKING):
            return 0, self._ask(command, timeout), ""
        code, out, err = super().execute_wait(command, timeout)
        self.complaint = f"{out}\n{err}".strip()
        return code, out, err

    def _ask(self, command: str, timeout: float | None) -> str:
        """After a failure, some providers take every job for ended, and the rest for unchanged."""
        # With -x, qstat fails wherever PBS keeps no history, as by default.
        code, out, err = super().execute_wait(command.replace("qstat -x ", "qstat "), timeout)
        if code and not _GONE.search(err):
            raise SiteError(err.strip() or f"{command.split()[0]} exited with code {code}")
        return _SUSPENDED.sub("PEND", out)


class BatchSystem:
    def __init__(self, site: Site, folder: RunFolder, spread: bool = True) -> None:
        self._site = site
        self._folder = folder
        kind = provider_class(site)
        arguments = provider_arguments(site, spread)
        if issubclass(kind, ClusterProvider):
            kind = type(kind.__name__, (kind, _Shell), {})  # In this order, `super()` finds it too.
        try:
            self._provider: Any = kind(**arguments)
        except Exception as error:
            raise SiteError(f"Parsl's {kind.__name__} can't be set up: {error}") from error
        self._provider.script_dir = str(folder.path)

    def submit(self, job: int, opening: str, command: str) -> str:
        """Submit a job that runs `opening` and then launches `command`. Returns its id."""
        provider = self._provider
        provider.worker_init = opening + "\n"
        try:
            if job_id := provider.submit(command, 1, f"mtc-{job}"):
                return str(job_id)
            said = "it gave no job id"
        except Exception as error:
            said = str(error)
        said = textwrap.indent(getattr(provider, "complaint", "") or said, "  ")
        raise SiteError(
            f"{self._site.system.program or self._site.scheduler} rejected the job:\n"
            f"{said}\nIts script is in {self._folder.path}"
        )

    def rehearse(self, job: int, opening: str, command: str) -> tuple[list[str], str]:
        """The command that would submit a job, and the job's script."""
        self._provider.rehearsing = True
        try:
            self.submit(job, opening, command)
        except SiteError:
            words = shlex.split(self._provider.command)
        finally:
            self._provider.rehearsing = False
        with open(words[-1]) as script:
            return words, script.read()

    def states(self, ids: list[str]) -> list[State]:
        try:
            statuses = self._provider.status(ids)
        except Exception as error:
            raise SiteError(f"the batch system doesn't say how the jobs are: {error}") from error
        return [
            "ended" if s.terminal else "running" if s.state == JobState.RUNNING else "queued"
            for s in statuses
        ]

    def cancel(self, ids: list[str]) -> list[str]:
        """Returns the jobs that may still be there."""
        try:
            # Local ids are process ids, which may belong to someone else once they have ended.
            ids = ids if self._site.submits else self._unended(ids)
            if not ids or all(self._provider.cancel(ids)):
                return []
            return self._unended(ids)  # It is an error to cancel a job that has ended.
        except (SiteError, subprocess.SubprocessError):
            return ids

    def _unended(self, ids: list[str]) -> list[str]:
        return [job for job, state in zip(ids, self.states(ids), strict=True) if state != "ended"]
