"""`mtc demo`: a real sweep with injected faults, checked against a known answer."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mtc.cli import _options

if TYPE_CHECKING:
    from mtc.measure.report import Report
    from mtc.model.messages import Device
    from mtc.studies.demo import Pricing

_SHOWN = 4


@click.command("demo")
@click.option(
    "--seconds",
    type=click.FloatRange(0.01, 3600),
    default=1.5,
    metavar="SECONDS",
    help="About how long the sweep's kernels should take.",
)
@_options.report
@_options.trace
@_options.cpus
@_options.gpus
@_options.as_json
def command(seconds: float, report: Path | None, as_json: bool, **settings: Any) -> None:
    """Price options with faults injected, and check the prices."""
    import mtc
    from mtc.studies import demo

    faults = mtc.Faults(demo.FAULT_RATE)
    with mtc.Engine(faults=faults, progress=not as_json, **settings) as engine:
        if not as_json:
            click.echo(f"Pricing {len(demo.OPTIONS)} options on {_hardware(engine.devices)}.")
            click.echo(f"A bit is flipped on purpose in {faults.rate:.1%} of the executions.")
        pricing = demo.price_options(engine, seconds)
    figures = engine.report()
    wrong = [price for price in pricing.prices if not price.right]
    if as_json:
        prices = [price._asdict() for price in pricing.prices]
        outcome = {"correct": not wrong, "paths": pricing.paths, "prices": prices}
        click.echo(json.dumps(outcome | {"report": figures.to_dict()}, indent=2))
    else:
        _print(pricing, figures)
    if report is not None:
        figures.save(report)
    if wrong:
        raise click.ClickException(f"{len(wrong)} prices are wrong, such as {wrong[0]}.")


def _hardware(devices: list[Device]) -> str:
    gpus = Counter(device.model for device in devices if device.kind == "gpu")
    if gpus:
        return " and ".join(f"{count} x {model}" for model, count in gpus.items())
    return "1 CPU core" if len(devices) == 1 else f"{len(devices)} CPU cores"


def _print(pricing: Pricing, report: Report) -> None:
    from rich.text import Text

    from mtc.measure.tables import Bar, Table
    from mtc.measure.text import show, spaced, table

    rows: list[list[str | Bar]] = [
        [
            f"{price.strike:.1f}",
            f"{price.volatility:.0%}",
            f"{price.simulated:.4f} ± {price.standard_error:.4f}",
            f"{price.exact:.4f}",
        ]
        for price in pricing.prices[:: (len(pricing.prices) - 1) // (_SHOWN - 1)]
    ]
    prices = table(Table(["Strike", "Volatility", "Monte Carlo", "Black-Scholes"], rows, 0, ()))
    right = sum(price.right for price in pricing.prices)
    verdict = Text(
        f"{right} of {len(pricing.prices)} prices, from {pricing.paths:,} paths, agree with "
        f"the closed form, with {report.injected:,} faults injected.",
        "bold green" if right == len(pricing.prices) else "bold red",
    )
    click.echo()
    show(spaced([report, prices, verdict]))
