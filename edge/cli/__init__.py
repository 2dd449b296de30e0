"""The `edge` command. Each subcommand imports its libraries when it runs, so that `--help` is instant."""

import importlib

import click

_COMMANDS = ("demo", "inspect", "serve", "send", "evaluate", "features", "build", "doctor", "install")


class _Commands(click.Group):
    """The command NAME is the function NAME in edge/cli/NAME.py."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(importlib.import_module(f"edge.cli.{name}"), name) if name in _COMMANDS else None


@click.group(cls=_Commands)
@click.version_option(package_name="edge-inspection")
def main() -> None:
    """Visual inspection for production lines."""
