"""A look at a site that submits nothing."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Callable

from mtc.cluster import preflight
from mtc.cluster.batch import BatchSystem
from mtc.cluster.environment import submitting
from mtc.cluster.folder import RunFolder
from mtc.cluster.site import Site
from mtc.model.errors import SiteError


def pilot_scripts(site: Site) -> str:
    """The script of a pilot job, and the one that each of its nodes runs."""
    if not (site.submits and site.system.program):
        raise SiteError(f"this {site.scheduler} site has no job script to show")
    with contextlib.closing(RunFolder.create(site)) as folder:
        opening, command = folder.pilot(site, 1)
        _, script = BatchSystem(site, folder).rehearse(1, opening, command)
        node = folder.node_script(1)
        return f"{script.rstrip()}\n\n# {node}:\n{node.read_text()}"


def problems(site: Site) -> list[str]:
    """Why the site can't be used from this machine."""
    checks: list[Callable[[Site], object]] = [
        preflight.check_program,
        lambda site: preflight.listening_address(preflight.fitted(site)),
        _check_job,
    ]
    found = []
    for check in checks:
        try:
            check(site)
        except SiteError as error:
            found.append(str(error))
    return found


def _check_job(site: Site) -> None:
    with contextlib.closing(RunFolder.create(site)) as folder:
        system = BatchSystem(site, folder)
        if not (site.submits and site.scheduler == "slurm"):
            return
        (program, script), _ = system.rehearse(1, *folder.pilot(site, 1))
        with submitting(site), contextlib.suppress(FileNotFoundError):  # Another check says so.
            trial = subprocess.run([program, "--test-only", script], capture_output=True, text=True)
            if trial.returncode:
                raise SiteError(f"sbatch would reject the job: {trial.stderr.strip()}")
