"""Tells the log, systemd and the state directory how the station is doing."""

import contextlib
import logging
import os
import socket
from pathlib import Path

import msgspec

from edge.daemon.messages import Model

log = logging.getLogger(__name__)

STATUS_FILE = "status.json"
_MORE_TIME_US = 30_000_000


class Status(msgspec.Struct, frozen=True):
    """Where a running station listens."""

    pid: int
    bind: str
    publish: str | None
    metrics: str


class Announcer:
    def __init__(self, status: Status, state_dir: Path | None) -> None:
        self._status = status
        self._file = state_dir / STATUS_FILE if state_dir else None
        self._was_ready = False
        self._systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address

    def loading(self) -> None:
        """Repeat it while the first load lasts: building an engine takes longer than systemd waits."""
        self._notify(f"STATUS=Loading the bundle\nEXTEND_TIMEOUT_USEC={_MORE_TIME_US}")

    def ready(self, model: Model) -> None:
        if self._file and not self._was_ready:
            self._write_status(self._file)
        self._was_ready = True
        log.info("ready: %s; frames on %s; metrics on %s", model, self._status.bind, self._status.metrics)
        self._notify(f"READY=1\nSTATUS=Serving {model}")

    def progress(self) -> None:
        self._notify("WATCHDOG=1")

    def recovering(self) -> None:
        self._notify("STATUS=Replacing the worker")

    def stopping(self) -> None:
        log.info("stopping once the accepted frames are answered")
        self._notify("STOPPING=1\nSTATUS=Draining")

    def close(self) -> None:
        self._systemd.close()
        if self._file and self._was_ready:
            with contextlib.suppress(OSError):
                self._file.unlink()

    def _write_status(self, file: Path) -> None:
        draft = file.with_suffix(".new")
        try:
            draft.write_bytes(msgspec.json.encode(self._status))
            draft.replace(file)
        except OSError as error:  # a full disk must not stop the line
            log.warning("cannot write %s: %s", file, error.strerror)

    def _notify(self, message: str) -> None:
        if self._address:
            with contextlib.suppress(OSError):  # a busy manager must not delay a verdict
                self._systemd.sendto(message.encode(), self._address)
