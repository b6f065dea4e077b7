"""`mtc doctor`: the devices, compilers and sites found, and what is missing."""

from __future__ import annotations

import json
import platform
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Literal, NamedTuple

import click

import mtc
from mtc.cli import _options
from mtc.cli._exits import BAD_CONFIGURATION
from mtc.cli._extras import CLUSTER, EXTRAS, Extra

_MARKS = {"ok": "green", "absent": "dim", "problem": "bold red"}


class Finding(NamedTuple):
    section: str
    name: str
    state: Literal["ok", "absent", "problem"]  # mtc works without what is merely absent.
    detail: str


@click.command("doctor")
@_options.as_json
def command(as_json: bool) -> None:
    """Show the devices, compilers and sites found, and what is missing."""
    devices = list(_devices())
    has_gpu = any(found.name != "cpu" and found.state == "ok" for found in devices)
    findings = [*devices, *_compilers(has_gpu), *_extras(), *_sites()]
    problems = sum(finding.state == "problem" for finding in findings)
    versions = {"mtc": mtc.__version__, "python": platform.python_version()}
    if as_json:
        listed = [finding._asdict() for finding in findings]
        click.echo(json.dumps(versions | {"ok": not problems, "findings": listed}, indent=2))
    else:
        click.echo(f"mtc {mtc.__version__}, Python {versions['python']} at {sys.executable}")
        _print(findings)
        ready = f"Kernels will run on the {'GPU' if has_gpu else 'CPU'}. Try `mtc demo`."
        click.echo("\n" + ("Mend what is marked as a problem." if problems else ready))
    sys.exit(BAD_CONFIGURATION if problems else 0)


def _devices() -> Iterator[Finding]:
    from mtc.node.discovery import find_gpus, usable_cores

    yield Finding("Devices", "cpu", "ok", f"{usable_cores()} usable cores")
    try:
        gpus = find_gpus()
    except mtc.SiteError as error:
        yield Finding("Devices", "gpu", "problem", str(error))
        return
    for gpu in gpus:
        yield Finding("Devices", f"cuda:{gpu.index}", "ok", gpu.name)
    if not gpus:
        yield Finding("Devices", "gpu", "absent", "No GPU is visible, so kernels use the CPU.")


def _compilers(has_gpu: bool) -> Iterator[Finding]:
    from mtc.compiler import cache_directory, toolchains

    host, *for_gpus = toolchains()
    needed = for_gpus if has_gpu else [host]
    lacking = not any(toolchain.version for toolchain in needed)
    for toolchain in (host, *for_gpus):
        if toolchain.version:
            place = f" at {toolchain.path}" if toolchain.path else ""
            yield Finding("Compilers", toolchain.name, "ok", toolchain.version + place)
        elif lacking and toolchain in needed:
            yield Finding("Compilers", toolchain.name, "problem", toolchain.remedy)
        else:
            yield Finding("Compilers", toolchain.name, "absent", toolchain.remedy)
    yield Finding("Compilers", "cache", "ok", str(cache_directory()))


def _extras() -> Iterator[Finding]:
    for extra in EXTRAS:
        if missing := _missing(extra):
            yield Finding("Extras", extra.name, "absent", extra.remedy(missing))
        else:
            yield Finding("Extras", extra.name, "ok", f"For {extra.purpose}.")


def _missing(extra: Extra) -> list[str]:
    return [module for module in extra.modules if find_spec(module) is None]


def _sites() -> Iterator[Finding]:
    if _missing(CLUSTER):
        return
    from mtc.cluster import list_sites

    for name, path in list_sites().items():
        yield Finding("Sites", name, "ok", str(path))


def _print(findings: list[Finding]) -> None:
    from rich.table import Column, Table
    from rich.text import Text

    from mtc.measure.text import show

    grid = Table.grid(Column(), Column(), Column(overflow="fold"), padding=(0, 2))
    section = ""
    for finding in findings:
        if finding.section != section:
            section = finding.section
            grid.add_row()
            grid.add_row(Text(section, "bold"))
        state = Text(finding.state, _MARKS[finding.state])
        grid.add_row(Text(f"  {finding.name}"), state, Text(finding.detail))
    show(grid, width=1000)
