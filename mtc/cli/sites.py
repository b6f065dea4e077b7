"""`mtc sites`: list, show and check site files."""

from __future__ import annotations

import json
import sys

import click

from mtc.cli import _options
from mtc.cli._exits import BAD_CONFIGURATION
from mtc.cluster import list_sites, require_extra
from mtc.model.errors import SiteError


@click.group("sites", invoke_without_command=True)
@_options.as_json
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List, show and check the sites that a run can name."""
    require_extra()
    if context.invoked_subcommand is None:
        context.invoke(list_, as_json=as_json)


@command.command("list")
@_options.as_json
def list_(as_json: bool) -> None:
    """List the shipped sites and your own."""
    from mtc.cluster.site import load_site

    rows = []
    for name, path in list_sites().items():
        row = {"name": name, "file": str(path), "scheduler": "", "description": "", "error": None}
        try:
            row |= load_site(path).model_dump(include={"scheduler", "description"})
        except SiteError as error:
            row["error"] = str(error)
        rows.append(row)
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    width = max(map(len, list_sites()))
    for row in rows:
        said = f"broken: {row['error']}" if row["error"] else row["description"] or row["file"]
        click.echo(f"{row['name']:{width}}  {row['scheduler']:6}  {said}")


@command.command()
@click.argument("site")
@click.option("--script", is_flag=True, help="Print the script of one of its pilot jobs.")
@_options.as_json
def show(site: str, script: bool, as_json: bool) -> None:
    """Print a site, with what it inherits, as a file that you can edit."""
    from mtc.cluster.site import load_site

    loaded = load_site(site)
    if script:
        from mtc.cluster.inspection import pilot_scripts

        click.echo(pilot_scripts(loaded), nl=False)
    else:
        click.echo(loaded.model_dump_json(indent=2) if as_json else loaded.to_toml(), nl=as_json)


@command.command()
@click.argument("sites", nargs=-1, required=True)
@click.option(
    "--here/--anywhere",
    default=True,
    help="Whether to check that it works from this machine, too, or only what the file says.",
)
def check(sites: tuple[str, ...], here: bool) -> None:
    """Check sites without submitting anything. Slurm is asked whether it would take the job."""
    from mtc.cluster.inspection import problems
    from mtc.cluster.site import load_site

    failed = False
    for site in sites:
        try:
            loaded = load_site(site)
            found = [f"{site}: {problem}" for problem in problems(loaded)] if here else []
        except SiteError as error:
            found = [str(error)]
        click.echo("\n".join(found) or f"{site}: ok", err=bool(found))
        failed |= bool(found)
    if failed:
        sys.exit(BAD_CONFIGURATION)
