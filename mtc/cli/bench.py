"""`mtc bench`: what launching and managing a task costs on this machine."""

from __future__ import annotations

import click

from mtc.cli import _options


@click.command("bench")
@click.argument(
    "parts",
    nargs=-1,
    metavar="[PART]...",
    type=click.Choice(["costs", "lengths", "slots", "graphs"]),
)
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    metavar="FILE",
    help="Save the plots (.png, .svg, .pdf) or the tables (.json, .html, .txt). May be repeated.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0.001, 10),
    default=0.05,
    show_default=True,
    metavar="SECONDS",
    help="The least length of a timed run. Longer gives steadier figures.",
)
@_options.cpus
@_options.gpus
@_options.as_json
def command(
    parts: tuple[str, ...],
    outputs: tuple[str, ...],
    seconds: float,
    cpus: int | None,
    gpus: int | list[int] | None,
    as_json: bool,
) -> None:
    """Measure what launching and managing a task costs, on one GPU or on the cores.

    \b
    The parts, by default all of them:
      costs    allocation, copies, a launch, a stream, an event, a round trip
      lengths  calls per second and efficiency, for calls of 1 µs to 100 ms
      slots    the same, against the number of concurrent slots
      graphs   METG(50%) on six task graphs
    """
    from rich.console import Console

    from mtc.studies.bench.figures import PARTS, BenchResult
    from mtc.studies.bench.study import bench

    try:
        paths = [BenchResult.check_path(output) for output in outputs]
    except (OSError, ValueError) as error:
        raise click.BadParameter(str(error), param_hint="--output") from error
    # Redrawn seldom, since drawing takes time from what is being measured.
    with Console(stderr=True).status("", refresh_per_second=2) as status:
        result = bench(parts or PARTS, cpus=cpus, gpus=gpus, seconds=seconds, tell=status.update)
    click.echo(result.to_json() if as_json else result)
    for path in paths:
        result.save(path)
