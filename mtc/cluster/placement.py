"""What a node is called, and which of its cores and GPUs the run uses."""

from __future__ import annotations

import itertools
import math
import platform
from importlib import metadata
from typing import Any, NamedTuple

from mtc.cluster.notes import Demand
from mtc.cluster.site import Site
from mtc.model.errors import SiteError
from mtc.model.messages import Device


class Facts(NamedTuple):
    """What a Dask worker says of itself."""

    versions: str
    host: str
    name: str  # What the batch system calls the host.
    cores: int
    memory: int
    owns_first_gpu: bool  # One of dask-cuda's workers, each of which sees all the GPUs.
    job: int
    age: float


def versions() -> str:
    """What two machines must have in common to read each other's pickles."""
    python = ".".join(platform.python_version_tuple()[:2])
    return f"Python {python} with mtc {metadata.version('mtc')}"


class Placement:
    """`site` is None for the workers of a user's own Dask cluster."""

    def __init__(self, site: Site | None, demand: Demand) -> None:
        self._demand = demand
        self._numbered = site is not None and site.scheduler == "local"
        self._sharing = site.nodes_per_job if site and self._numbered else 1
        # A batch system keeps the nodes on one host apart; otherwise that falls to us.
        self._overlapping = site is None or self._numbered
        self._claims: dict[str, set[tuple[str, str]]] = {}  # Each node's GPUs, with their host.

    def admit(self, facts: Facts) -> dict[str, Any]:
        """The arguments for the node's `LocalNode`."""
        if facts.versions != versions():
            raise SiteError(
                f"{facts.name} runs {facts.versions}, but the driver runs {versions()}. "
                "Give both the same environment"
            )
        if self._numbered:
            names = (f"n{number}" for number in itertools.count(1))
        else:
            names = (facts.name + (f".{n}" if n > 1 else "") for n in itertools.count(1))
        name = next(name for name in names if name not in self._claims)
        self._claims[name] = set()
        cpus, gpus = self._demand.cpus, self._demand.gpus
        if self._overlapping and isinstance(gpus, int) and gpus:
            gpus = None  # Which of them are free is settled in `choose`.
        cpus = max(facts.cores // self._sharing, 1) if cpus is None else cpus
        return {"name": name, "cpus": cpus, "gpus": gpus, "slots": self._demand.slots}

    def choose(self, name: str, facts: Facts, devices: list[Device]) -> list[Device]:
        """The devices that are this node's alone: one GPU must never pass for two in a vote."""
        if not self._overlapping:
            return devices
        gpus = [device for device in devices if device.kind == "gpu"]
        share = math.ceil(len(gpus) / self._sharing)
        if isinstance(asked := self._demand.gpus, int):
            if asked > len(gpus):
                raise SiteError(f"{asked} GPUs were asked for, but {facts.name} has {len(gpus)}")
            share = asked
        taken = set().union(*self._claims.values())
        offered = gpus[:1] if facts.owns_first_gpu else gpus
        own = [gpu for gpu in offered if (facts.host, gpu.visible) not in taken][:share]
        self._claims[name] = {(facts.host, gpu.visible) for gpu in own}
        return [device for device in devices if device.kind != "gpu"] + own

    def dismiss(self, name: str) -> None:
        self._claims.pop(name, None)
