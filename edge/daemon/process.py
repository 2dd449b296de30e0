"""Child processes that cannot outlive their parent."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_PR_SET_PDEATHSIG = 1


def spawn(module: str, arguments: Sequence[object], **options: Any) -> subprocess.Popen[bytes]:
    """Runs `module.main()` in a new interpreter. Call it from a thread that lives as long as the child should.

    `multiprocessing` would add a tracker process, and `-m` would import from the working directory.
    """
    program = (
        f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as process; process.die_with({os.getpid()}); "
        f"import {module}; {module}.main()"
    )
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)


def die_with(parent: int) -> None:
    """The kernel does the killing, so it works on a process that hangs."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        sys.exit(1)
