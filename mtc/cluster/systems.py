"""What differs among batch systems, short of what Parsl's providers know."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from mtc.model.errors import SiteError


class System(NamedTuple):
    provider: str  # A class in parsl.providers.
    program: str | None = None  # What submits a job.
    prefix: str = ""  # What a directive's line begins with.
    launcher: str | None = None  # What spreads a job over its nodes.
    job_variable: str | None = None  # Set inside a job.


SYSTEMS = {
    "local": System("LocalProvider"),
    "slurm": System("SlurmProvider", "sbatch", "#SBATCH ", "srun", "SLURM_JOB_ID"),
    "pbspro": System("PBSProProvider", "qsub", "#PBS ", "pbsdsh", "PBS_NODEFILE"),
    "lsf": System("LSFProvider", "bsub", "#BSUB ", "blaunch", "LSB_MCPU_HOSTS"),
    "torque": System("TorqueProvider", "qsub", "#PBS ", "mpiexec", "PBS_NODEFILE"),
    "gridengine": System("GridEngineProvider", "qsub", "#$ "),
    "condor": System("CondorProvider", "condor_submit"),
    "kubernetes": System("KubernetesProvider"),
    "aws": System("AWSProvider"),
    "azure": System("AzureProvider"),
    "googlecloud": System("GoogleCloudProvider"),
}


def enclosing_job(scheduler: str | None = None) -> tuple[str, int]:
    """The batch system of the job that this process runs in, and the job's number of nodes."""
    names = [scheduler] if scheduler else ["slurm", "pbspro", "lsf"]
    variables = {name: SYSTEMS[name].job_variable or "" for name in names}
    for name, variable in variables.items():
        if value := os.environ.get(variable):
            if name == "slurm":
                return name, int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
            hosts = value.split()[::2] if name == "lsf" else Path(value).read_text().split()
            return name, len(set(hosts))
    raise SiteError(
        f"this process is not inside a batch job ({', '.join(variables.values())}: not set), so "
        "there is no allocation to use. Start one with salloc, qsub -I or bsub -Is, "
        "use `mtc submit`, or name a site that submits jobs"
    )
