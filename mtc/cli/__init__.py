"""The `mtc` command."""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

import click

from mtc.cli._exits import INTERRUPTED, Failure
from mtc.cli._extras import EXTRAS
from mtc.model.errors import Error, SiteError


class _Commands(click.Group):
    """Each public module here is one subcommand, imported only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return importlib.import_module(f"{__name__}.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except Error as error:
            raise Failure(error) from error
        except ModuleNotFoundError as error:
            module = str(error.name).partition(".")[0]
            for extra in EXTRAS:
                if module in extra.modules:
                    message = f"{module} is not installed. {extra.remedy([module])}"
                    raise Failure(SiteError(message)) from error
            raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mtc")
def main() -> None:
    """Run many small tasks on GPUs.

    Exit codes: 0; 1 if a task failed; 2 for bad usage or configuration; 130 after Ctrl-C; 143
    after SIGTERM.
    """
