"""Who may see the page."""

import base64
import hmac
import threading
import time
from email.message import Message
from http import HTTPStatus
from pathlib import Path

from edge.config import Address
from edge.errors import EdgeError
from edge.sinks.passwords import read_password

_SHORTEST_PASSWORD = 8
_WRONG_GUESS_S = 0.2


class Guard:
    def __init__(self, password_file: Path | None) -> None:
        self._password = _strong_password(password_file) if password_file else None
        self._guessing = threading.Lock()

    def refusal(self, headers: Message) -> tuple[HTTPStatus, str] | None:
        foreign = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        if foreign and headers.get("Sec-Fetch-Dest") != "document":  # a link to the page is fine
            return HTTPStatus.FORBIDDEN, "Other sites may not use this page."
        if self._password:
            known = self._knows(self._password, headers.get("Authorization", ""))
            return None if known else (HTTPStatus.UNAUTHORIZED, "Enter the page's password, with any user name.")
        # Another site can point its own name at 127.0.0.1, and the browser would then let it read the page.
        if not _is_loopback(headers.get("Host", "")):
            return HTTPStatus.FORBIDDEN, "Without a password, this page opens only as localhost or 127.0.0.1."
        return None

    def _knows(self, password: bytes, authorization: str) -> bool:
        if not authorization:
            return False
        try:
            given = base64.b64decode(authorization.partition(" ")[2]).partition(b":")[2]
        except ValueError:
            given = b""
        with self._guessing:  # right guesses wait too, or silence would give a wrong one away
            if not (right := hmac.compare_digest(given, password)):
                time.sleep(_WRONG_GUESS_S)
        return right


def _is_loopback(host: str) -> bool:
    has_port = ":" in host.rpartition("]")[2]
    try:
        return Address.parse(host.lower() if has_port else f"{host.lower()}:80").is_loopback
    except ValueError:
        return False


def _strong_password(path: Path) -> bytes:
    if len(password := read_password(path)) < _SHORTEST_PASSWORD or not password.isprintable():
        raise EdgeError(f"password_file {path} must hold one line of at least {_SHORTEST_PASSWORD} characters")
    return password.encode()
