"""Options that several commands share. A bad value is refused before any work starts."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mtc.measure.files import check_savable, check_writable


def _checked(convert: Callable[[str], Any]) -> Callable[..., Any]:
    def callback(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
        try:
            return None if value is None else convert(value)
        except (OSError, ValueError) as error:
            raise click.BadParameter(str(error)) from error

    return callback


def _gpus(text: str) -> int | list[int]:
    words = text.removesuffix(",").split(",")
    if not all(word.strip().isdecimal() for word in words):
        raise ValueError(f"{text!r} is neither a count, such as 2, nor indices, such as 0,3.")
    return [int(word) for word in words] if "," in text else int(text)


def _trace(text: str) -> Path:
    return check_writable(text, "the trace")


site = click.option("--site", metavar="SITE", help="A site's name or TOML file, or 'allocation'.")
cpus = click.option("--cpus", type=click.IntRange(1, 4096), metavar="N", help="CPU workers.")
gpus = click.option(
    "--gpus",
    callback=_checked(_gpus),
    metavar="N|I,J",
    help="A count of GPUs (0 for none), or their indices ('3,' for one).",
)
report = click.option(
    "--report",
    callback=_checked(check_savable),
    metavar="FILE",
    help="Save the report as .html, .json or .txt.",
)
trace = click.option(
    "--trace", callback=_checked(_trace), metavar="FILE", help="Write a trace for Perfetto."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
