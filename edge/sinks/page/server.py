"""The page's HTTP server. It only reads: no request changes the station."""

import re
from http import HTTPStatus
from pathlib import Path
from urllib.parse import parse_qs

import msgspec

from edge.config import Address
from edge.errors import EdgeError
from edge.sinks.listening import HttpHandler, Listener
from edge.sinks.page.board import Board
from edge.sinks.page.cards import Cards
from edge.sinks.page.entries import Key
from edge.sinks.page.gallery import Gallery
from edge.sinks.page.guard import Guard

_KINDS = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_ASSETS = {
    "/" + file.name.removesuffix("index.html"): file
    for file in Path(__file__).with_name("templates").iterdir()
    if file.suffix in _KINDS
}
_PICTURE = re.compile(r"/picture/(\d{1,18})/(\d{1,18}\.\d{1,18})/(\d{1,18})", re.ASCII)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class PageServer(Listener):
    def __init__(self, address: Address, guard: Guard, board: Board, cards: Cards, gallery: Gallery) -> None:
        self.guard, self.board, self.cards, self.gallery = guard, board, cards, gallery
        super().__init__(address, _Handler, "the page")


class _Handler(HttpHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if refusal := self.server.guard.refusal(self.headers):
            # A prompt raised by the page's own request would close as that timed out, so the page reloads to be asked.
            asks = refusal[0] == HTTPStatus.UNAUTHORIZED and "X-Requested-With" not in self.headers
            self._send_text(*refusal, {"WWW-Authenticate": 'Basic realm="edge", charset="UTF-8"'} if asks else {})
        elif path == "/state":
            self._send(msgspec.json.encode(self.server.board.view()), "application/json")
        elif path == "/find":
            found = self.server.cards.look_up(parse_qs(query).get("id", [""])[0])
            self._send(msgspec.json.encode(found), "application/json")
        elif match := _PICTURE.fullmatch(path):
            self._send_picture((int(match[1]), float(match[2])), int(match[3]), full=query == "full")
        elif file := _ASSETS.get(path):
            self._send(file.read_bytes(), f"{_KINDS[file.suffix]}; charset=utf-8")
        else:
            self._send_text(HTTPStatus.NOT_FOUND, "The page is at /.")

    def _send_picture(self, key: Key, record: int, *, full: bool) -> None:
        try:
            picture = self.server.gallery.picture(key, record, full=full)
        except (EdgeError, OSError) as error:
            self._send_text(HTTPStatus.NOT_FOUND, f"No picture: {error}.")
        else:
            self._send(picture.jpeg, "image/jpeg", more={"Frame-Scale": str(picture.scale)})

    def _send_text(self, status: HTTPStatus, text: str, more: dict[str, str] | None = None) -> None:
        self._send(f"{text}\n".encode(), "text/plain; charset=utf-8", status, more)

    def _send(
        self, body: bytes, kind: str, status: HTTPStatus = HTTPStatus.OK, more: dict[str, str] | None = None
    ) -> None:
        self.send(status, body, kind, _HEADERS | (more or {}))
