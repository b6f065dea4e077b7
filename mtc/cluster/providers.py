"""A site's settings, as arguments for Parsl's providers and launchers."""

from __future__ import annotations

import inspect
import shlex
from typing import Any

import parsl.providers
from parsl import launchers

from mtc.cluster.catalog import suggestion
from mtc.cluster.durations import batch_walltime
from mtc.cluster.site import Site
from mtc.model.errors import SiteError

_COMMAND_TIMEOUT = 120
_PLAIN_LAUNCHERS = {
    "mpiexec": launchers.MpiExecLauncher,
    "mpirun": launchers.MpiRunLauncher,
    "aprun": launchers.AprunLauncher,
    "jsrun": launchers.JsrunLauncher,
}

# A job's host list names a host once for each of its slots, but a host is one node.
_PBS_HOST_INDICES = "awk '!seen[$0]++ {print NR - 1}' \"$PBS_NODEFILE\""
_LSF_HOSTS = "$(printf '%s %s\\n' $LSB_MCPU_HOSTS | awk '!seen[$1]++ {print $1}' | xargs)"


def provider_class(site: Site) -> type:
    return getattr(parsl.providers, site.system.provider if site.submits else "LocalProvider")


def provider_arguments(site: Site, spread: bool) -> dict[str, Any]:
    """Without `spread`, a job's command runs once, on its first node."""
    accepted = inspect.signature(provider_class(site)).parameters
    common = {
        "nodes_per_block": site.nodes_per_job,
        "walltime": batch_walltime(site.walltime or 0),
        "launcher": _launcher(site) if spread else launchers.SimpleLauncher(),
        "cmd_timeout": _COMMAND_TIMEOUT,
    }
    arguments = {name: value for name, value in common.items() if name in accepted}
    if not site.submits:
        return arguments

    directives, particular = _REQUESTS.get(site.scheduler, _no_request)(site)
    arguments |= particular
    prefix = site.system.prefix
    lines = (prefix + line.removeprefix(prefix) for line in [*directives, *site.directives])
    # Each of our keys, with its value and the names that providers have for it.
    for key, value, names in [
        ("partition", site.partition, ("partition", "queue")),
        ("account", site.account, ("account", "project")),
        ("directives", "\n".join(lines), ("scheduler_options",)),
    ]:
        name = next((name for name in names if name in accepted), None)
        if name is not None:
            arguments[name] = value
        elif value:
            raise SiteError(f"{key}: {site.scheduler} has no such setting; leave it out")

    for name in site.provider_options:
        if name in arguments or name == "worker_init":
            raise SiteError(f"provider_options: {name} is set from the site's other keys")
        if name not in accepted:
            raise SiteError(
                f"provider_options: {site.system.provider} has no option {name!r}. "
                + suggestion(name, accepted)
            )
    arguments |= site.provider_options
    if site.scheduler == "pbspro" and _gpus(site):
        more = arguments.get("select_options", "")
        arguments["select_options"] = f"ngpus={_gpus(site)}:{more}".rstrip(":")
    return arguments


def _gpus(site: Site) -> int:
    return 0 if site.gpu_request == "none" else site.gpus_per_node or 0


def _no_request(site: Site) -> tuple[list[str], dict[str, Any]]:
    return [], {}


def _slurm_request(site: Site) -> tuple[list[str], dict[str, Any]]:
    directives = ["--no-kill"]  # The job outlives any of its nodes.
    if gpus := _gpus(site):
        forms = {
            "per-node": f"--gpus-per-node={gpus}",
            "total": f"--gpus={gpus * site.nodes_per_job}",
            "gres": f"--gres=gpu:{gpus}",
        }
        directives.append(forms[site.gpu_request])
    cpus = site.cpus_per_node
    return directives, {"qos": site.qos, "cores_per_node": cpus, "exclusive": not cpus}


def _pbspro_request(site: Site) -> tuple[list[str], dict[str, Any]]:
    directives = []
    if not any("place=" in line for line in site.directives):
        directives.append("-l place=scatter" + ("" if site.cpus_per_node else ":excl"))
    return directives, {"cpus_per_node": site.cpus_per_node or 1}


def _lsf_request(site: Site) -> tuple[list[str], dict[str, Any]]:
    # bsub reads directives only from a script on its standard input.
    arguments: dict[str, Any] = {"bsub_redirection": True}
    if site.launcher == "jsrun":  # Such machines give out whole nodes, by -nnodes.
        return [], arguments
    cpus = site.cpus_per_node or 1
    arguments |= {
        "request_by_nodes": False,
        "cores_per_node": cpus,
        "cores_per_block": cpus * site.nodes_per_job,
    }
    directives = [] if site.cpus_per_node else ["-x"]
    if gpus := _gpus(site):
        directives.append(f'-gpu "num={gpus}"')
    return directives, arguments


_REQUESTS = {"slurm": _slurm_request, "pbspro": _pbspro_request, "lsf": _lsf_request}


def _launcher(site: Site) -> Any:
    """What starts one copy of a command on each node of a job."""
    name = site.launcher or site.system.launcher
    options = shlex.join(site.launcher_options)
    if name == "srun":
        # One task with all of the node's cores, which goes on when another node fails.
        own = f"--nodes={site.nodes_per_job} --ntasks-per-node=1 --cpu-bind=none"
        own += " --no-kill --kill-on-bad-exit=0 --wait=0"
        own += " --export=ALL"  # A job's --export=NONE would leave its steps without even a PATH.
        if site.allocation:
            own += " --overlap"  # The driver may itself be a step of the job.
        return launchers.SrunLauncher(debug=False, overrides=f"{own} {options}")
    if name is None or (site.nodes_per_job == 1 and not site.launcher):
        return launchers.SingleNodeLauncher(debug=False)
    if name == "pbsdsh":
        each = f"{_PBS_HOST_INDICES} | xargs -P 0 -I INDEX pbsdsh -n INDEX {options} --"
        return launchers.WrappedLauncher(each)
    if name == "blaunch":
        return launchers.WrappedLauncher(f'blaunch {options} -z "{_LSF_HOSTS}"')
    if name == "cray-mpiexec":
        overrides = f"--ppn 1 {options}"
        return launchers.MpiExecLauncher(debug=False, bind_cmd="--cpu-bind", overrides=overrides)
    return _PLAIN_LAUNCHERS[name](debug=False, overrides=options)
