"""`mtc submit`: a workflow script as a batch job."""

from __future__ import annotations

import time
from pathlib import Path

import click

from mtc.cli import _options
from mtc.measure.files import check_writable

_FILE = click.Path(dir_okay=False, resolve_path=True, path_type=Path)


@click.command("submit")
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1, metavar="[-- ARGS]")
@click.option("--site", required=True, metavar="SITE", help="A site's name or TOML file.")
@click.option(
    "--resubmit",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="If the walltime runs out, go on from the journal in up to N more jobs.",
)
@click.option("--dry-run", is_flag=True, help="Print the job's script, and submit nothing.")
@click.option(
    "--journal", type=_FILE, help="Keep results here. With --resubmit: SCRIPT's name + .journal."
)
@click.option("--log", type=_FILE, help="Append the script's output here.")
@_options.report
@_options.trace
def command(
    script: Path,
    arguments: tuple[str, ...],
    site: str,
    resubmit: int,
    dry_run: bool,
    log: Path | None,
    **files: Path | None,
) -> None:
    """Run a workflow script in a batch job, on all of the job's nodes."""
    from mtc.cluster import require_extra

    require_extra()
    from mtc.cluster.site import load_site
    from mtc.cluster.submission import Submission

    if resubmit and files["journal"] is None:
        files["journal"] = Path(f"{script.stem}.journal")
    log = log or Path(f"{script.stem}-{time.strftime('%Y%m%d-%H%M%S')}.log").absolute()
    try:  # Now, and not after hours in the queue.
        check_writable(log, "the log")
        if files["journal"] is not None:
            check_writable(files["journal"], "the journal")
    except (OSError, ValueError) as error:
        raise click.UsageError(str(error)) from error
    options = {f"--{name}": path.absolute() for name, path in files.items() if path is not None}
    job = Submission(load_site(site), script.absolute(), log, arguments, options, resubmit)
    if dry_run:
        click.echo(job.preview(), nl=False)
    else:
        click.echo(f"Submitted job {job.submit()}. Its output goes to {log}")
