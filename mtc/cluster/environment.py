"""The environment in which jobs are submitted, and which most batch systems pass on to them."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator

from mtc.cluster.site import Site

_OF_THIS_MACHINE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_FILTERS = ("SQUEUE_", "SCANCEL_")  # They would hide our jobs from those commands.
_NOT_OF_A_JOB = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
# A step would take only one task's share of each node.
_OF_ONE_TASK = ("_CPUS_PER_TASK", "_GPUS_PER_TASK", "_TRES_PER_TASK", "_GPU_BIND", "_TRES_BIND")
_ALWAYS_OURS = ("job-name", "output", "error", "timelimit", "array-inx", "wait")


def job_environment(site: Site) -> dict[str, str]:
    if site.submits:
        unwanted = _unfit_for_a_new_job(site)
        return {name: value for name, value in os.environ.items() if name not in unwanted}
    kept = {name: value for name, value in os.environ.items() if not name.endswith(_OF_ONE_TASK)}
    # Parsl's launcher makes a file name of the job's name, unquoted.
    return kept | {"SLURM_JOB_NAME": "mtc"} if site.allocation else kept


@contextlib.contextmanager
def submitting(site: Site) -> Iterator[None]:
    """For Parsl's commands, which take the environment of this process."""
    hidden = {name: os.environ.pop(name) for name in _unfit_for_a_new_job(site)}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _unfit_for_a_new_job(site: Site) -> set[str]:
    # A job that is submitted from inside another must not inherit that one's shape.
    prefixes = (*_OF_THIS_MACHINE, *_FILTERS, *(["SLURM_"] if "SLURM_JOB_ID" in os.environ else []))
    overriding = _overriding(site)
    return {
        name
        for name in os.environ
        if name in overriding or (name.startswith(prefixes) and not name.startswith(_NOT_OF_A_JOB))
    }


def _overriding(site: Site) -> set[str]:
    """sbatch prefers its variables to what a script says, and so to what the site says."""
    options = [*_ALWAYS_OURS, *re.findall(r"--([\w-]+)", " ".join(site.directives))]
    options += [key for key in ("account", "partition", "qos") if getattr(site, key)]
    options += site.provider_options
    if site.gpus_per_node is not None:
        options += ["gpus", "gpus-per-node", "gpus-per-task", "gres"]
    if "mem" in options:
        options.append("mem-per-node")
    return {"SBATCH_" + option.upper().replace("-", "_") for option in options}
