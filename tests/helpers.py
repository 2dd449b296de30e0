import os
import subprocess
import sys
from pathlib import Path


def command(name):
    return str(Path(sys.executable).with_name(name))


def run(name, *arguments, status=0, env=None, **options):
    """Runs one of our installed commands, and checks its exit status."""
    done = subprocess.run(
        [command(name), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done
