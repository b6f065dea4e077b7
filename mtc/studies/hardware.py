"""Engines that a study starts for itself, on one GPU or on this machine's cores."""

from __future__ import annotations

import os
from collections.abc import Sequence

import psutil

from mtc.engine.engine import Engine, overriding
from mtc.model.errors import SiteError
from mtc.node.local import LocalNode, local_workers
from mtc.node.process import WorkerSpec

ENOUGH_IDLE = 0.7  # Of the cores that a study uses.


def choose_workers(cpus: int | None, gpus: int | Sequence[int] | None) -> list[WorkerSpec]:
    """One GPU's worker; or where there is none, or `gpus` is 0, a worker for each core."""
    workers = local_workers(cpus, gpus, None, "", False)
    cards = [worker for worker in workers if worker.device.kind == "gpu"]
    if gpus is not None and len(cards) > 1:
        raise SiteError(f"This study measures one GPU at a time, but {len(cards)} were asked for.")
    return cards[:1] or workers


def private_engine(workers: Sequence[WorkerSpec]) -> Engine:
    """The flags of `mtc run` are for the script's own engines, and don't reach this one."""
    site = LocalNode(workers=workers)
    # The site has its workers; `gpus` only silences the notice that there is no GPU among them.
    quiet = {"gpus": 0, "progress": False}
    with overriding(site=site, journal=None, trace=None, faults=None, inline=False, **quiet):
        return Engine()


def doublings(last: int) -> list[int]:
    """1, 2, 4 and so on, ending with `last`."""
    return [*(1 << power for power in range((last - 1).bit_length())), last]


def idle_cores() -> float:
    """How many of the cores that this process may use are idle, over a fifth of a second."""
    loads = psutil.cpu_percent(0.2, percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(loads))
    # A container may renumber the cores that it shows.
    loads = [loads[core] for core in allowed] if max(allowed) < len(loads) else loads
    return sum(1 - load / 100 for load in loads)
