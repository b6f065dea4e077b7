"""`mtc sweep`: a task and a table of parameters in, a table of results out."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import json
import os
import shutil
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import mtc
from mtc.cli import _options
from mtc.cli._exits import TASK_FAILED, is_misconfiguration
from mtc.measure.files import check_writable

if TYPE_CHECKING:
    import pandas as pd

    from mtc.language.base import TaskBase
    from mtc.studies.sweeps.matching import Matched

BESIDE_OUTPUT = "OUT.png"
ERRORS_SHOWN = 3


@click.command("sweep")
@click.argument("target", metavar="FILE.py:TASK")
@click.option("--params", metavar="TABLE", help="A CSV, TSV, xlsx, JSON or Parquet file.")
@click.option(
    "--grid",
    "axes",
    multiple=True,
    metavar="NAME=SPEC",
    help="1,2,5 or START:STOP:COUNT[:log]. Grids and the table are crossed.",
)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    help="A .csv, .tsv, .parquet, .xlsx or .json file, or a folder/ for Parquet parts.",
)
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Give each row its own seed.")
@click.option(
    "--plot",
    is_flag=False,
    flag_value=BESIDE_OUTPUT,
    metavar="[FILE]",
    help="Draw the outputs, by default as a PNG beside OUT.",
)
@click.option("--over", multiple=True, metavar="NAME", help="A parameter to plot over; up to two.")
@click.option("--sheet", metavar="NAME", help="The workbook's sheet, if several would do.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The table's decimal mark.")
@click.option("--encoding", default="utf-8-sig", metavar="NAME", help="If the table isn't UTF-8.")
@click.option("--no-resume", is_flag=True, help="Neither read nor keep a journal.")
@_options.site
@_options.cpus
@_options.gpus
@_options.report
@_options.trace
@click.option("--progress/--no-progress", default=True, help="Show progress (the default).")
@_options.as_json
def command(
    target: str,
    params: str | None,
    axes: tuple[str, ...],
    output: str,
    seed: int | None,
    plot: str | None,
    over: tuple[str, ...],
    sheet: str | None,
    decimal: str | None,
    encoding: str,
    no_resume: bool,
    report: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Call a task for each row of a table, and write a table of results.

    If it is interrupted, or some rows fail, the same command runs only what is left.
    """
    from mtc.studies.sweeps import parts, reading, running, specs, writing

    if not params and not axes:
        raise click.UsageError("Give the parameters with --params TABLE, --grid NAME=SPEC or both.")
    path = Path(output).expanduser().absolute()
    to_folder = output.endswith(os.sep) or path.is_dir()
    if to_folder and plot:
        raise click.UsageError("--plot needs the results in one file, not in a folder.")
    if over and not plot:
        raise click.UsageError("--over says what to plot over, so it needs --plot.")
    if not to_folder:
        _check_output(path, params)
    tables: list[Any] = [reading.TableFile(params, sheet, decimal, encoding)] if params else []
    here = os.getcwd()
    with _output_aside(as_json):
        task = _load_task(target)
    with contextlib.chdir(here):  # The script may have gone elsewhere.
        matched = _match(task, [*tables, *map(specs.parse_axis, axes)], seed)
    if not to_folder:
        writing.check_format(path, len(matched))
    plot = str(path.with_suffix(".png")) if plot == BESIDE_OUTPUT else plot
    drawing = _Drawing(Path(here, plot), matched, over) if plot else None

    # A folder's parts are its own journal.
    journal = None if no_resume or to_folder else path.with_name(f".{path.stem}.journal")
    with _output_aside(as_json), _engine(journal, report, settings) as engine:
        if to_folder:
            failed = parts.run_to_folder(task, matched, path)
        else:
            results = running.run(task, matched)
            failed = int(results["error"].notna().sum())
    if not to_folder:
        path = _save(results, path, failed)
        _show_errors(results["error"])
    if journal and not failed:
        journal.unlink(missing_ok=True)
    if report:
        engine.report().save(report)
    _summarise(len(matched), failed, engine.report().restored, path, as_json)
    if drawing and failed < len(matched):
        drawing.save(results, results.columns[len(matched.frame.columns) : -1])
    sys.exit(TASK_FAILED if failed else 0)


def _output_aside(as_json: bool) -> contextlib.AbstractContextManager[Any]:
    """What the script and its tasks print must not spoil the JSON."""
    return contextlib.redirect_stdout(sys.stderr) if as_json else contextlib.nullcontext()


@contextlib.contextmanager
def _engine(
    journal: Path | None, report: Path | None, settings: dict[str, Any]
) -> Iterator[mtc.Engine]:
    """A run that ends early still gets its report. One that never began leaves no journal."""
    fresh = journal is not None and not journal.exists()
    try:
        engine = mtc.Engine(journal=journal, **settings).start()
    except mtc.SiteError:
        if journal and fresh:
            journal.unlink(missing_ok=True)
        raise
    try:
        with engine:
            yield engine
    except BaseException:
        if report:
            engine.report().save(report)
        if journal:
            click.echo("The same command goes on from the calls that have finished.", err=True)
        raise


def _check_output(path: Path, params: str | None) -> None:
    try:
        check_writable(path, "the output")
    except OSError as error:
        raise click.UsageError(str(error)) from error
    if params and path.exists() and os.path.exists(params) and path.samefile(params):
        raise click.UsageError(f"The results would replace {params}. Choose another -o.")


def _load_task(target: str) -> TaskBase:
    from mtc.language.base import TaskBase

    file, _, name = target.rpartition(":") if ":" in target else (target, "", "")
    if not file.endswith(".py") or not os.path.isfile(file):
        raise click.UsageError(f"There is no Python file {file!r}. Write FILE.py:TASK.")
    found = _import(Path(file).resolve())
    tasks = [key for key, value in found.items() if isinstance(value, TaskBase)]
    if not name and len(tasks) == 1:
        name = tasks[0]
    if not callable(found.get(name)):
        problem = f"has no task {name!r}" if name else "needs a task's name, as in FILE.py:TASK"
        raise click.UsageError(f"{file} {problem}. Its tasks are: {', '.join(tasks) or 'none'}.")
    return found[name] if name in tasks else mtc.task(found[name])


def _import(script: Path) -> dict[str, Any]:
    """The script's names. Its `__main__` block is not run, here or in the workers."""
    import cloudpickle

    spec = importlib.util.spec_from_file_location("__sweep__", script)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    cloudpickle.register_pickle_by_value(module)
    sys.path.insert(0, str(script.parent))
    sys.argv = [str(script)]
    try:
        exec(compile(script.read_bytes(), script, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        if is_misconfiguration(error):
            raise
        frames = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(type(error), error, frames)
        raise click.UsageError(f"{script.name} failed while it was being loaded.") from error
    return vars(module)


def _match(task: TaskBase, tables: list[Any], seed: int | None) -> Matched:
    from mtc.studies.sweeps.matching import match_crossed

    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", UserWarning)
        matched = match_crossed(task, tables, seed=seed)
    for doubt in doubts:
        click.echo(f"Warning: {doubt.message}", err=True)
    if spare := [name for name in matched.frame if name not in matched.headings.values()]:
        click.echo(f"Carried through, not passed to {task.name}: {', '.join(spare)}", err=True)
    return matched


def _save(results: pd.DataFrame, path: Path, failed: int) -> Path:
    """Writes the results, and returns where. A run with failures never costs an earlier output."""
    from mtc.studies.sweeps.writing import replacing, write_table

    if not failed or not path.exists():
        write_table(results, path)
    elif failed == len(results):
        click.echo(f"Every row failed, so {path} is left as it was.", err=True)
        path = _unused(path, "failed")
        write_table(results, path)
    else:
        with replacing(kept := _unused(path, "previous")) as copy:
            shutil.copy2(path, copy)
        write_table(results, path)
        click.echo(f"Some rows failed, so the earlier output is kept as {kept}", err=True)
    return path


def _unused(path: Path, word: str) -> Path:
    labels = itertools.chain([word], (f"{word}-{number}" for number in itertools.count(2)))
    candidates = (path.with_stem(f"{path.stem}.{label}") for label in labels)
    return next(candidate for candidate in candidates if not candidate.exists())


def _show_errors(errors: pd.Series) -> None:
    for row, error in errors.dropna().drop_duplicates().head(ERRORS_SHOWN).items():
        click.echo(f"Case {row + 1}: {error}", err=True)


def _summarise(rows: int, failed: int, restored: int, path: Path, as_json: bool) -> None:
    if as_json:
        summary = {"rows": rows, "failed": failed, "restored": restored, "output": str(path)}
        click.echo(json.dumps(summary))
        return
    resumed = f", {restored:,} calls taken from the earlier run" if restored else ""
    click.echo(f"Wrote {rows:,} row{'s' * (rows != 1)} to {path}{resumed}.")
    if failed:
        click.echo(f"{failed:,} failed: see the error column. The same command tries those again.")


class _Drawing:
    """A plot that is checked before the sweep, and drawn after it."""

    def __init__(self, path: Path, matched: Matched, over: Sequence[str]) -> None:
        from mtc.studies.sweeps import plotting

        plotting.check_plot_format(path)
        _check_output(path, None)
        self._path = path
        self._axes = plotting.choose_axes(matched, over)

    def save(self, results: pd.DataFrame, outputs: Sequence[str]) -> None:
        from mtc.studies.sweeps import plotting

        plotting.save_plot(plotting.draw(results, self._axes, outputs), self._path)
        click.echo(f"The plot is in {self._path}", err=True)
