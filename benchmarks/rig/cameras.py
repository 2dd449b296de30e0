"""Clients that tell the oracle of each request and each reply."""

import math
import random
import threading
import time
from time import monotonic

import msgspec
import zmq

from rig.line import FRAMES, HOST
from rig.oracle import Oracle, Reply, Sent
from rig.parts import Picture

_decode_reply = msgspec.json.Decoder(Reply).decode
_NOW, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
_WRITABLE, _READABLE, _EVENTS = int(zmq.POLLOUT), int(zmq.POLLIN), int(zmq.EVENTS)
_UNSENT_FRAMES = 64
_HUGE_SEQ_EVERY = 499
_LAST_REPLY_S = 5.0
_TICK_S, _CATCH_UP_S = 0.002, 0.1


class Camera:
    """One connection, for one thread. `read_from` is when it will begin to read."""

    def __init__(
        self, oracle: Oracle, rng: random.Random, name: str = "guest", read_from: float = 0.0, port: int = FRAMES
    ) -> None:
        self.waiting: set[int] = set()
        self.socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self._oracle, self._rng, self._name, self._read_from = oracle, rng, name.encode(), read_from
        self.socket.set(zmq.LINGER, 0)
        self.socket.set(zmq.SNDHWM, _UNSENT_FRAMES)
        if read_from:  # so that the replies back up into the station
            self.socket.set(zmq.RCVHWM, 1)
            self.socket.set(zmq.RCVBUF, 4096)
        self.socket.connect(f"tcp://{HOST}:{port}")

    def send(self, picture: Picture | None = None, recipe: str | None = None) -> int:
        """Returns the part's id, or 0 when the connection takes no more."""
        if not self._can(_WRITABLE):
            return 0
        picture = picture or self._oracle.parts.pick(self._rng)
        number = self._oracle.register(picture, recipe, self._read_from)
        seq = number if number % _HUGE_SEQ_EVERY else number << 64
        named = b',"recipe":"%s"' % recipe.encode() if recipe else b""
        msg = b'{"part_id":%d,"seq":%d,"camera":"%s"%s}' % (number, seq, self._name, named)
        self.socket.send(b'{"msg":%s%s}' % (msg, picture.layout), _MORE)
        self.socket.send(picture.pixels(number), _NOW)
        self.waiting.add(number)
        return number

    def read(self) -> list[Sent]:
        """The replies that are there."""
        answered = []
        while self._can(_READABLE):
            reply = _decode_reply(self.socket.recv(_NOW))
            if sent := self._oracle.hear(reply):
                if reply.part_id not in self.waiting:
                    self._oracle.find("unasked", f"{reply} came to a connection that did not wait for it")
                self.waiting.discard(reply.part_id)
                answered.append(sent)
        return answered

    def finish(self) -> list[Sent]:
        """The replies that are still to come."""
        answered = []
        while self.waiting and self.socket.poll(int(_LAST_REPLY_S * 1000)):
            answered += self.read()
        return answered

    def _can(self, event: int) -> bool:
        events = self.socket.get(_EVENTS)
        return isinstance(events, int) and bool(events & event)

    def __enter__(self) -> "Camera":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._read_from != math.inf:
            self.finish()
        self.socket.close()


class Production:
    """Two cameras that keep their pace whatever the station does, in a thread."""

    def __init__(self, oracle: Oracle, seed: int, rate_hz: float) -> None:
        self.latencies: list[tuple[float, float]] = []
        """When each reply came, and how long it took."""
        self._cameras = [Camera(oracle, random.Random(f"{seed} {name}"), name) for name in ("left", "right")]
        self._rate_hz, self._stopping = rate_hz, False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._thread.join()

    def _run(self) -> None:
        due, turn = monotonic(), 0
        watched = [(camera.socket, _READABLE) for camera in self._cameras]
        with self._cameras[0], self._cameras[1]:
            while not self._stopping:
                due = max(due, monotonic() - _CATCH_UP_S)
                while due <= monotonic():
                    self._cameras[turn].send()
                    due, turn = due + 1 / self._rate_hz, 1 - turn
                if self._rate_hz * _TICK_S > 1:  # waking for each reply would cost a good part of a core
                    time.sleep(_TICK_S)
                else:
                    zmq.zmq_poll(watched, math.ceil(max(0.0, due - monotonic()) * 1000))
                for camera in self._cameras:
                    self.latencies += [(now := monotonic(), now - sent.at) for sent in camera.read()]
