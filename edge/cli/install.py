"""`edge install`"""

import os
import re
import sys
import sysconfig
from pathlib import Path

import click

from edge.cli import options

_PACKAGE = Path(__file__).parents[1]
_COMMAND_IN_UNITS = "/usr/bin/env edge"
_GROUPS_IN_UNITS = "SupplementaryGroups=video"
_HIDDEN_FROM_THE_SERVICE = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")


@click.command(cls=options.Command)
@click.argument("name", required=False)
@click.option("--root", type=options.PATH, default="/", help="Write below this folder instead of /.")
def install(name: str | None, root: Path) -> None:
    """Install the systemd units and an example station file. Starts nothing, and keeps an existing station file.

    Without NAME, edge.service runs /etc/edge/station.toml. With it, edge@NAME.service runs /etc/edge/NAME.toml.
    edge-camera.service and edge-camera@NAME.service run the cameras in the same files.
    """
    if name is not None and not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise options.Refusal(f"the name is {name!r}; use letters, digits, dots, dashes and underscores")
    executable = Path(sysconfig.get_path("scripts"), "edge")
    if not executable.is_file():
        raise options.Refusal(f"{executable} is missing; install edge into a virtual environment, such as /opt/edge")
    station = Path("/etc/edge", f"{name or 'station'}.toml")
    instance = f"@{name}" if name else ""
    os.umask(0o022)  # the service runs as another user, and a hardened machine's mask would shut it out
    try:
        _write_units(root / "etc/systemd/system", executable, _has_group(root, "render"))
        _write_station(root / station.relative_to("/"), Path("/var/lib", f"edge-{name}" if name else "edge"))
    except PermissionError as error:
        raise options.Refusal(f"cannot write {error.filename}; run this command with sudo") from error
    for path in (executable, Path(sys.executable).resolve(), _PACKAGE):
        if any(path.is_relative_to(folder) for folder in _HIDDEN_FROM_THE_SERVICE):
            click.echo(f"warning: the service cannot read {path}; install edge and its Python under /opt", err=True)
    click.echo(
        f"Name your bundle in {station}, then:\n"
        f"  {executable} serve {station} --check\n"
        "  systemctl daemon-reload\n"
        f"  systemctl enable --now edge{instance}\n"
        f"  systemctl enable --now edge-camera{instance}    # if the file has a [cameras.NAME] section"
    )


def _has_group(root: Path, name: str) -> bool:
    """systemd refuses to start a unit that names a group which does not exist."""
    groups = root / "etc/group"
    return groups.is_file() and f"\n{name}:" in "\n" + groups.read_text(errors="replace")


def _write_units(folder: Path, executable: Path, has_render_group: bool) -> None:
    command = str(executable).replace("%", "%%")
    folder.mkdir(parents=True, exist_ok=True)
    for unit in sorted((_PACKAGE / "systemd").glob("*.service")):
        text = unit.read_text().replace(_COMMAND_IN_UNITS, f'"{command}"' if " " in command else command)
        if has_render_group and "camera" not in unit.name:
            text = text.replace(_GROUPS_IN_UNITS, f"{_GROUPS_IN_UNITS} render")
        (folder / unit.name).write_text(text)
        click.echo(f"wrote {folder / unit.name}")


def _write_station(file: Path, state_dir: Path) -> None:
    if file.exists() or file.is_symlink():
        click.echo(f"kept {file}")
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    heading, _, settings = (_PACKAGE / "configs" / "station.toml").read_text().partition("\n\n")
    state = f'# Where the service keeps its state. Other commands look there too.\nstate_dir = "{state_dir}"'
    file.write_text(f"{heading}\n\n{state}\n\n{settings}")
    click.echo(f"wrote {file}")
