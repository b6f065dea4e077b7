"""Dask's scheduler and worker, with no port but the one that demands the run's certificate."""

from __future__ import annotations

import contextlib
import logging
import math
import resource
from typing import Any

import dask
import distributed

_SETTINGS: dict[str, Any] = {
    # Links find lost nodes sooner, and no Dask task ever runs, so nothing needs watching.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.worker.use-file-locking": False,
    "distributed.diagnostics.nvml": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
}
_SHORTEST_TCP_TIMEOUT = 30  # Dask's own.
_LONGEST_TCP_TIMEOUT = 86_400  # Linux refuses keep-alive times much beyond it.


def prepare_process(node_timeout: float) -> None:
    """For a process of mtc's own, before it starts either server."""
    dask.config.refresh(paths=[], env={})  # The user's settings are for clusters of their own.
    dask.config.set(_SETTINGS)
    # The kernel drops a silent connection after this long, which must not come before our verdict.
    patience = max(math.ceil(2 * node_timeout), _SHORTEST_TCP_TIMEOUT)
    dask.config.set({"distributed.comm.timeouts.tcp": min(patience, _LONGEST_TCP_TIMEOUT)})
    logging.getLogger("distributed").setLevel(logging.ERROR)
    logging.getLogger("distributed.diskutils").disabled = True  # Its folder is gone on purpose.
    # Each node costs the hub four sockets, and each shared array costs a node two files.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


class _WithoutHttp:
    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        """Dask would serve logs to anyone, even with its dashboard turned off."""


class Scheduler(_WithoutHttp, distributed.Scheduler):
    pass


class Worker(_WithoutHttp, distributed.Worker):
    pilot: Any = None
