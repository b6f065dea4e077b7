"""The `mtc` command."""

from __future__ import annotations

import importlib
import pkgutil

import click


class _Commands(click.Group):
    """Each public module here is one subcommand, imported only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return importlib.import_module(f"{__name__}.{cmd_name}").command


@click.group(cls=_Commands)
@click.version_option(package_name="mtc")
def main() -> None:
    """Run many small tasks on GPUs."""
