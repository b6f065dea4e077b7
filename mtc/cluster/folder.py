"""The private folder through which a run's jobs get their scripts and key, and leave their logs."""

from __future__ import annotations

import collections
import os
import shlex
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from mtc.cluster.site import Site, word
from mtc.model.errors import SiteError

_LOG_LINES = 15


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, site: Site) -> RunFolder:
        if site.job_dir:
            parent = Path(os.path.expandvars(os.path.expanduser(site.job_dir))).absolute()
        elif site.scheduler == "local":
            parent = Path(tempfile.gettempdir())
        else:
            parent = platformdirs.user_state_path("mtc") / "jobs"
        try:
            word(str(parent))
            parent.mkdir(parents=True, exist_ok=True)
            prefix = time.strftime("mtc-%Y%m%d-%H%M%S-")
            return cls(Path(tempfile.mkdtemp(prefix=prefix, dir=parent)))
        except (OSError, ValueError) as error:
            raise SiteError(
                f"job scripts can't be kept in {parent}: {error}. "
                "Set the site's job_dir to a folder that the nodes share"
            ) from None

    @property
    def credentials(self) -> Path:
        return self.path / "run.pem"

    @property
    def ticket(self) -> Path:
        """Tells a node where the driver is."""
        return self.path / "ticket.json"

    @property
    def hub_log(self) -> Path:
        return self.path / "hub.log"

    @property
    def farewell(self) -> Path:
        """Why the hub gave up, if it did."""
        return self.path / "hub.error"

    def log(self, job: int) -> Path:
        return self.path / f"job-{job}.log"

    def node_script(self, job: int) -> Path:
        return self.path / f"job-{job}.sh"

    def start_stamp(self, job: int) -> Path:
        """Holds the time from which the job's walltime counts."""
        return self.path / f"job-{job}.started"

    def pilot(self, site: Site, job: int) -> tuple[str, str]:
        """Write what each node of a job runs. Returns the job's first lines and that command."""
        script = self.node_script(job)
        agent = [python_of(site), "-P", "-m", "mtc.cluster.agent", str(self.path), str(job)]
        lines = [f"exec >>{self.log(job)} 2>&1", *setup_lines(site), f"exec {shlex.join(agent)}"]
        script.write_text("\n".join(lines) + "\n")
        opening = [
            f"exec >>{self.log(job)} 2>&1",
            f"date +%s >{self.start_stamp(job)}",
            f"cd {self.path}",  # Some launchers leave files in the working directory.
        ]
        # pbsdsh passes on no environment, so `module` has to come from a login shell.
        login = " -l" if (site.launcher or site.system.launcher) == "pbsdsh" else ""
        return "\n".join(opening), f"/bin/bash{login} {script}"

    def explain(self, job: int) -> str:
        """The end of what a job and the batch system wrote, and where the rest is."""
        lines: collections.deque[str] = collections.deque(maxlen=_LOG_LINES)
        for path in [*self.path.glob(f"*mtc-{job}.*err"), self.log(job)]:
            if path.exists():
                with path.open(errors="replace") as file:
                    lines.extend(f"  {line.rstrip()}\n" for line in file if line.strip())
        if not lines:
            return f"It wrote nothing to its log, {self.log(job)}"
        return f"Its log is {self.log(job)}, which ends:\n{''.join(lines)}".rstrip()

    def close(self, keep_logs: bool = False) -> None:
        self.credentials.unlink(missing_ok=True)
        if not keep_logs:
            shutil.rmtree(self.path, ignore_errors=True)  # Jobs that are ending may still write.


def python_of(site: Site) -> str:
    return os.path.expanduser(site.python or sys.executable)


def setup_lines(site: Site) -> list[str]:
    """Shell that enters this working directory, runs the site's setup and stops if that fails."""
    here = shlex.quote(os.getcwd())
    lines = [f"cd {here} || echo mtc: this node has no folder {here}"]
    for command in site.setup:
        complaint = shlex.quote(f"mtc: this line of the site's setup failed: {command}")
        lines.append(f"eval {shlex.quote(command)} || {{ echo {complaint}; exit 1; }}")
    return lines
