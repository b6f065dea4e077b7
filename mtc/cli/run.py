"""`mtc run`: a workflow script, with the engine set up from the command line."""

from __future__ import annotations

import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mtc.cli import _options
from mtc.cli._exits import BAD_CONFIGURATION, TASK_FAILED, is_misconfiguration

if TYPE_CHECKING:
    from mtc.engine.engine import Engine


@click.command("run")
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1, metavar="[-- ARGS]")
@_options.site
@click.option(
    "--journal",
    type=click.Path(dir_okay=False, resolve_path=True, path_type=Path),
    help="Keep results here, so that the same command resumes the run.",
)
@_options.report
@_options.trace
@_options.cpus
@_options.gpus
@click.option("--progress/--no-progress", default=None, help="Always, or never, show progress.")
@click.option(
    "--sanitize", is_flag=True, help="Run kernels on the CPU, checking every memory access."
)
def command(
    script: Path, arguments: tuple[str, ...], report: Path | None, sanitize: bool, **options: Any
) -> None:
    """Run a workflow script. Flags override its Engine(...)."""
    from mtc.engine.engine import overriding

    overrides = {name: value for name, value in options.items() if value is not None}
    if sanitize:
        overrides["sanitize"] = True
    script = script.absolute()
    engines: list[Engine] = []
    try:
        with overriding(**overrides) as engines:
            _execute(script, arguments)
    except Exception as error:
        if is_misconfiguration(error):
            raise
        _print_traceback(error, script)
        sys.exit(BAD_CONFIGURATION if _refused_by_an_engine(error) else TASK_FAILED)
    finally:
        if report is not None:
            _save_reports(engines, report)
        if "trace" in overrides and len(engines) > 1:
            click.echo(f"The trace is of the last of {len(engines)} engines to close.", err=True)


def _execute(script: Path, arguments: Sequence[str]) -> None:
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as stop:
        if stop.code not in (0, None):  # After a plain exit, the default engine still finishes.
            raise


def _refused_by_an_engine(error: Exception) -> bool:
    """Whether it came from making or starting one, and so is about its arguments."""
    from mtc.engine.engine import Engine

    setting_up = Engine.__init__.__code__, Engine.start.__code__
    return any(frame.f_code in setting_up for frame, _ in traceback.walk_tb(error.__traceback__))


def _print_traceback(error: Exception, script: Path) -> None:
    """As Python would print it, without the frames above the script's own."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename != str(script):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def _save_reports(engines: Sequence[Engine], path: Path) -> None:
    if not engines:
        click.echo("The script started no engine, so there is no report.", err=True)
    for number, engine in enumerate(engines, 1):
        target = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
        engine.report().save(target)
        click.echo(f"The report is in {target}", err=True)
