"""The `edge` command. Each subcommand imports its libraries when it runs, so that `--help` is instant."""

import importlib
import pkgutil

import click

_HELPERS = {"bench", "judging", "options", "output"}


class _Commands(click.Group):
    """The command NAME is the function NAME in edge/cli/NAME.py."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if module.name not in _HELPERS]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        known = name in self.list_commands(ctx)
        return getattr(importlib.import_module(f"edge.cli.{name}"), name) if known else None


@click.group(cls=_Commands)
@click.version_option(package_name="edge-inspection")
def main() -> None:
    """Visual inspection for production lines."""
