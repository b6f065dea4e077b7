"""Runs across nodes: site files, batch jobs, and Dask's transport. Importing it loads no Dask."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mtc.cluster.catalog import list_sites
from mtc.model.errors import SiteError

if TYPE_CHECKING:
    from mtc.node.pool import Pool

__all__ = ["NEEDED_MODULES", "list_sites", "open_pool", "require_extra"]

NEEDED_MODULES = ("distributed", "parsl", "pydantic", "cryptography", "tomli_w")


def require_extra() -> None:
    if missing := [name for name in NEEDED_MODULES if importlib.util.find_spec(name) is None]:
        raise SiteError(
            f"sites need packages that are not installed ({', '.join(missing)}). "
            "In mtc's folder, run `pip install '.[cluster]'`"
        )


def open_pool(
    site: Any,
    *,
    cpus: int | None = None,
    gpus: int | Sequence[int] | None = None,
    slots: int | None = None,
) -> Pool:
    """`site` is a name, a file, "allocation" or a Dask client. The counts are for each node."""
    require_extra()
    from mtc.cluster.notes import Demand

    demand = Demand(cpus, gpus, slots)
    if isinstance(site, str | os.PathLike):
        from mtc.cluster.site import load_site
        from mtc.cluster.site_pool import SitePool

        return SitePool(load_site(site), demand)
    if "distributed" in sys.modules and isinstance(site, sys.modules["distributed"].Client):
        from mtc.cluster.client_pool import ClientPool

        return ClientPool(site, demand)
    raise SiteError(
        f'site must be a name, a TOML file, "allocation" or a distributed.Client, not {site!r}'
    )
