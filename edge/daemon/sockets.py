"""The ZeroMQ sockets: requests in, replies and published results out."""

import socket as unix
from pathlib import Path
from typing import cast

import zmq

from edge.bounded import MEGABYTE
from edge.config import Station
from edge.daemon.access import Gate
from edge.errors import EdgeError

# Per connection. The daemon reads without pause, so frames wait in its own queue, where they age and are counted.
_UNREAD_FRAMES = 8
_UNSENT_RESULTS = 10_000
# ZeroMQ cuts off, with no reply, a peer that sends more than its limit. Ours is lower, so that we can reply.
_LEAST_CUT_OFF_BYTES = 1024 * MEGABYTE
_SUBSCRIPTION_BYTES = 4096
_KEPT_PARTS = 16
_FLUSH_MS = 1000
# Plain integers: combining pyzmq's flag enums takes longer than the send.
_LAST, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)


class Sockets:
    def __init__(self, station: Station) -> None:
        self.gate = Gate(station.access)
        self.undelivered = 0
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self.gate.open(self._context)
        cut_off = max(_LEAST_CUT_OFF_BYTES, 2 * station.limits.max_frame_mb * MEGABYTE)
        self.router = self._bind(zmq.ROUTER, station.bind, cut_off)
        self.router.set(zmq.ROUTER_MANDATORY, 1)
        self.publisher = self._bind(zmq.PUB, station.publish, _SUBSCRIPTION_BYTES) if station.publish else None

    def receive(self) -> tuple[list[bytes], list[memoryview]]:
        """Call when `router` is readable. Returns the route for the reply, and the parts of the request."""
        route = [self.router.recv()]
        parts: list[memoryview] = []
        more = True
        while more:
            part = self.router.recv(copy=False)
            more = part.more
            if len(parts) < _KEPT_PARTS:
                parts.append(part.buffer)
        # REQ clients and proxies put a route and an empty part before the header; a DEALER need not.
        for index, view in enumerate(parts[:-1]):
            if not view:
                return route + [hop.tobytes() for hop in parts[: index + 1]], parts[index + 1 :]
            if view[:2].tobytes() == b'{"':
                break
        return route, parts

    def reply(self, route: list[bytes], result: bytes) -> None:
        send = self.router.send
        try:
            for hop in route:
                send(hop, _MORE)
            send(result, _LAST)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EHOSTUNREACH, zmq.EAGAIN):  # it has left, or does not read
                raise
            self.undelivered += 1

    def publish(self, result: bytes) -> None:
        if self.publisher is not None:
            self.publisher.send(result, _LAST)

    def close(self) -> None:
        self.router.close()
        if self.publisher is not None:
            self.publisher.close()
        self._context.term()

    def _bind(self, kind: int, endpoint: str, cut_off_bytes: int) -> zmq.Socket[bytes]:
        if endpoint.startswith("ipc://"):
            _require_vacant(Path(endpoint.removeprefix("ipc://")))
        socket = self._context.socket(kind)
        socket.set(zmq.RCVHWM, _UNREAD_FRAMES)
        socket.set(zmq.SNDHWM, _UNSENT_RESULTS)
        socket.set(zmq.MAXMSGSIZE, cut_off_bytes)
        socket.set(zmq.LINGER, _FLUSH_MS)
        socket.set(zmq.TCP_KEEPALIVE, 1)  # frees the connection of a camera that lost power
        socket.set(zmq.IPV6, "[" in endpoint)
        self.gate.guard(socket, endpoint)
        try:
            socket.bind(endpoint)
        except zmq.ZMQError as error:
            socket.close()
            cause = zmq.strerror(error.errno) if error.errno else error
            raise EdgeError(f"cannot listen on {endpoint}: {cause}; choose another address") from error
        return socket


def _require_vacant(path: Path) -> None:
    """ZeroMQ deletes whatever is at an ipc path, even the socket of a station that is running."""
    if path.exists() and not path.is_socket():
        raise EdgeError(f"cannot listen on ipc://{path}: a file is there; choose another address")
    with unix.socket(unix.AF_UNIX) as probe:
        if path.exists() and probe.connect_ex(str(path)) == 0:
            raise EdgeError(f"cannot listen on ipc://{path}: Address already in use; choose another address")


def bound_address(socket: zmq.Socket[bytes]) -> str:
    """With the port that was taken, where the station asked for any."""
    return cast(bytes, socket.get(zmq.LAST_ENDPOINT)).decode()
