"""A whole run, its driver included, as a batch job."""

from __future__ import annotations

import contextlib
import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mtc.cluster import preflight
from mtc.cluster.batch import BatchSystem
from mtc.cluster.environment import submitting
from mtc.cluster.folder import RunFolder, python_of, setup_lines
from mtc.cluster.site import Site
from mtc.model.errors import SiteError


@dataclass(frozen=True)
class Submission:
    site: Site
    script: Path
    log: Path
    arguments: Sequence[str] = ()
    options: dict[str, Path] = field(default_factory=dict)  # For `mtc run`, by flag.
    resubmit: int = 0

    def __post_init__(self) -> None:
        if not (self.site.submits and self.site.system.job_variable):
            raise SiteError(
                "`mtc submit` needs a site that submits to Slurm, PBS or LSF. "
                "With this one, use `mtc run --site`"
            )

    def submit(self) -> str:
        """Returns the job's id."""
        preflight.check_program(self.site)
        folder = RunFolder.create(self.site)
        with submitting(self.site):
            return BatchSystem(self.site, folder, spread=False).submit(1, *self._write(folder))

    def preview(self) -> str:
        """The scripts that `submit` would write."""
        with contextlib.closing(RunFolder.create(self.site)) as folder:
            system = BatchSystem(self.site, folder, spread=False)
            _, script = system.rehearse(1, *self._write(folder))
            driver = folder.path / "driver.sh"
            return f"{script.rstrip()}\n\n# {driver}:\n{driver.read_text()}"

    def _write(self, folder: RunFolder) -> tuple[str, str]:
        """The user's words get a file of their own, in which nothing is read as a directive."""
        # Copies, so that the job runs with the site as it is now.
        queued, inside = folder.path / "site.toml", folder.path / "allocation.toml"
        queued.write_text(self.site.to_toml())
        changes = {"allocation": True, "address": None}
        inside.write_text(self.site.model_copy(update=changes).to_toml())

        drain = self.site.drain_seconds
        limit = math.floor((self.site.walltime or 0) - drain)
        stop = f"timeout --foreground --kill-after={max(drain / 2, 5):.0f}"
        if self.resubmit:
            again = f"--resubmit={self.resubmit - 1}", f"--log={self.log}"
            afterwards = "exec " + self._command("submit", queued, *again)
        else:
            afterwards = "exit $code"
        lines = [
            f"exec >>{shlex.quote(str(self.log))} 2>&1",
            *setup_lines(self.site),
            "export PYTHONUNBUFFERED=1",
            "# SIGTERM comes before the walltime, so that the journal is closed in good order.",
            f"{stop} $(({limit} > SECONDS ? {limit} - SECONDS : 1)) {self._command('run', inside)}",
            "code=$?",
            f"((code != 0 && SECONDS >= {limit})) || exit $code",
            "echo 'mtc: the job ran out of time.'",
            afterwards,
        ]
        (folder.path / "driver.sh").write_text("\n".join(lines) + "\n")
        return "", f"/bin/bash {folder.path / 'driver.sh'}"

    def _command(self, name: str, site: Path, *more: str) -> str:
        options = [f"{flag}={path}" for flag, path in self.options.items()]
        start = [python_of(self.site), "-P", "-m", "mtc", name, f"--site={site}"]
        return shlex.join([*start, *options, *more, "--", str(self.script), *self.arguments])
