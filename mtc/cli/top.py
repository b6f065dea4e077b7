"""`mtc top`: a live view of a running engine."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from typing import Any

import click

from mtc.cli import _options

_PATIENCE = 3.0  # Seconds to wait for an engine to appear, or to answer.
_HINT = "Ctrl-C leaves the view; the run goes on."


@click.command("top")
@click.argument("pid", type=int, required=False)
@click.option("--once", is_flag=True, help="Print one view and stop.")
@click.option(
    "--interval",
    type=click.FloatRange(0.1, 3600),
    default=1.0,
    metavar="SECONDS",
    help="Between updates.",
)
@_options.as_json
def command(pid: int | None, once: bool, interval: float, as_json: bool) -> None:
    """Watch a running engine.

    It shows the engine in process PID, or else your newest on this machine.
    """
    from mtc.measure.dashboard import dashboard
    from mtc.measure.text import show

    path, status = _find(pid)
    if as_json:
        click.echo(json.dumps(status, indent=2))
    elif once or not sys.stdout.isatty():
        show(dashboard(status))
    else:
        _watch(path, status, interval)


def _find(pid: int | None) -> tuple[Path, dict[str, Any]]:
    from mtc.measure.live import ask, running_engines

    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            engines = running_engines()
        except OSError as error:
            raise click.UsageError(str(error)) from error
        chosen = [path for owner, path in engines if pid in (None, owner)]
        if chosen or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    owners = ", ".join(dict.fromkeys(str(owner) for owner, _ in engines))
    if pid is None and len(chosen) > 1:
        click.echo(f"Engines run in processes {owners}. `mtc top PID` picks one.", err=True)
    for path in chosen:
        if (status := ask(path, _PATIENCE)) is not None:
            return path, status
    if chosen:
        raise click.UsageError("The engine doesn't answer: it is suspended, busy or just ended.")
    if engines:
        raise click.UsageError(f"No engine runs in process {pid}. There are engines in: {owners}.")
    raise click.UsageError(
        "No engine of yours is running on this machine. Run `mtc top` where the script runs."
    )


def _watch(path: Path, status: dict[str, Any], interval: float) -> None:
    from rich.live import Live

    from mtc.measure.dashboard import dashboard
    from mtc.measure.live import ask, running_engines

    with Live(auto_refresh=False, vertical_overflow="crop") as live:
        remark = _HINT
        while True:
            live.update(dashboard(status, live.console.height, remark), refresh=True)
            time.sleep(interval)
            if (answer := ask(path, _PATIENCE)) is not None:
                status, remark = answer, _HINT
            elif (status["pid"], path) in running_engines():
                remark = "The engine doesn't answer: it is suspended or busy."
            else:
                break
        remark = "The run has ended. This was its last view."
        live.update(dashboard(status, live.console.height, remark))
