"""What can be found wrong with a site on this machine, before any job is submitted."""

from __future__ import annotations

import shutil
import socket

import psutil

from mtc.cluster.catalog import suggestion
from mtc.cluster.site import Site
from mtc.cluster.systems import enclosing_job
from mtc.model.errors import SiteError


def check_program(site: Site) -> None:
    program = site.system.program
    if site.submits and program and not shutil.which(program):
        raise SiteError(
            f"the site's scheduler is {site.scheduler}, but this machine has no {program}. "
            'Run on the cluster\'s login node, or try the script here with site="local"'
        )


def fitted(site: Site) -> Site:
    """An allocation's site takes its size from the job that this process is in."""
    if not site.allocation:
        return site
    _, nodes = enclosing_job(site.scheduler)
    # The site's interface was written for the login node, and this may be a compute node.
    interface = site.interface if site.interface in _interfaces() else None
    changes = {"nodes_per_job": nodes, "min_jobs": 1, "max_jobs": 1, "interface": interface}
    return site.model_copy(update=changes)


def listening_address(site: Site) -> str:
    """Where the nodes will find the driver."""
    if site.interface:
        interfaces = _interfaces()
        if site.interface not in interfaces:
            raise SiteError(
                f"interface: this machine has no {site.interface!r} with an IPv4 address; it has "
                f"{', '.join(interfaces)}. {suggestion(site.interface, interfaces)}"
            )
        return interfaces[site.interface]
    name = site.address or ("127.0.0.1" if site.scheduler == "local" else socket.gethostname())
    try:
        address = socket.gethostbyname(name)
        socket.create_server((address, site.port)).close()
    except OSError as error:
        raise SiteError(
            f"the driver can't listen at {name}, port {site.port or 'any'}: {error}. "
            f"Set the site's interface to one of {', '.join(_interfaces())}"
        ) from None
    if address == "0.0.0.0":
        raise SiteError("address: nodes can't connect to 0.0.0.0; give one of this machine's own")
    return address


def _interfaces() -> dict[str, str]:
    return {
        name: entry.address
        for name, entries in psutil.net_if_addrs().items()
        for entry in reversed(entries)
        if entry.family == socket.AF_INET
    }
