"""A link on loopback that can be slow, or held up."""

import contextlib
import math
import socket
import threading
import time

_HOST = "127.0.0.1"


class Relay:
    """Forwards connections to a port. Bytes toward it pass at `bytes_a_second`, and wait while that is 0."""

    def __init__(self, port: int, bytes_a_second: float = math.inf, chunk: int = 12_500) -> None:
        self.bytes_a_second = bytes_a_second
        self._target, self._chunk = port, chunk
        self._listener = socket.create_server((_HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *exception: object) -> None:
        self.bytes_a_second = math.inf
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                threading.Thread(target=self._join, args=(near,), daemon=True).start()

    def _join(self, near: socket.socket) -> None:
        with contextlib.suppress(OSError), near, socket.create_connection((_HOST, self._target)) as far:
            back = threading.Thread(target=self._pump, args=(far, near, False), daemon=True)
            back.start()
            self._pump(near, far, True)
            back.join()

    def _pump(self, source: socket.socket, target: socket.socket, is_limited: bool) -> None:
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(self._chunk):
                while not (rate := self.bytes_a_second if is_limited else math.inf):
                    time.sleep(0.005)
                target.sendall(data)
                if rate < math.inf:
                    time.sleep(len(data) / rate)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
