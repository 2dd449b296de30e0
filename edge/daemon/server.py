"""The parent's one loop, and the wiring around it."""

import gc
import math
import os
import signal
import sys
import threading
from contextlib import ExitStack, closing
from time import monotonic
from typing import Any

import zmq
from prometheus_client.core import Metric

from edge.config import Station
from edge.daemon import metrics
from edge.daemon.announce import Announcer, Status
from edge.daemon.dispatcher import Dispatcher
from edge.daemon.process import STOP_SIGNALS
from edge.daemon.sockets import Sockets, bound_address
from edge.daemon.supervisor import Supervisor, WorkerLost
from edge.daemon.web import WebServer

_TICK_S = 0.25
_UNHEALTHY_AFTER_S = 30.0
# How long a stopping station answers frames that were already on their way.
_QUIET_MS, _LAST_CALL_S = 20, 0.5
# A scrape may hold the interpreter this long while a frame waits. The default is 5 ms.
_SWITCH_INTERVAL_S = 0.0001
_READABLE = int(zmq.POLLIN)


def serve(station: Station) -> None:
    """Runs a station until SIGTERM or SIGINT. Raises EdgeError when it cannot start."""
    if station.state_dir:
        station.state_dir.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        sockets = stack.enter_context(closing(Sockets(station)))
        server = Server(station, sockets, stack.enter_context(closing(Supervisor(station))))
        for number in STOP_SIGNALS:
            signal.signal(number, server.stop)
        web = stack.enter_context(WebServer(station.metrics, server))
        publish = bound_address(sockets.publisher) if sockets.publisher else None
        status = Status(os.getpid(), bound_address(sockets.router), publish, f"http://{web.address}/metrics")
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        gc.freeze()
        server.run(stack.enter_context(closing(Announcer(status, station.state_dir))))


class Server:
    def __init__(self, station: Station, sockets: Sockets, supervisor: Supervisor) -> None:
        self._sockets, self._supervisor = sockets, supervisor
        self._dispatcher = Dispatcher(station, sockets, supervisor)
        # Held for each turn of the loop, so that a scrape never sees a request half counted.
        self._turn = threading.Lock()
        self._ticked_at = -math.inf
        self._announced_ready = False

    def run(self, announcer: Announcer) -> None:
        dispatcher = self._dispatcher
        wake_at = 0.0
        while not dispatcher.draining:
            wake_at = self._take_turn(wake_at, announcer)
        announcer.stopping()
        while dispatcher.unanswered:
            wake_at = self._take_turn(wake_at, announcer)
        until = monotonic() + _LAST_CALL_S
        while monotonic() < until and self._sockets.router.poll(_QUIET_MS):
            with self._turn:
                dispatcher.admit()

    def stop(self, *signal_arguments: object) -> None:
        self._dispatcher.draining = True

    def _take_turn(self, wake_at: float, announcer: Announcer) -> float:
        """Waits until `wake_at` at most, and returns when the next turn is needed.

        A turn takes one request only, so that a flood cannot hold up results or deadlines.
        """
        dispatcher, supervisor, router = self._dispatcher, self._supervisor, self._sockets.router
        events = self._wait(wake_at)
        with self._turn:
            try:
                for source, _ in events:
                    if source is router:
                        dispatcher.admit()
                    elif result := supervisor.collect():
                        dispatcher.finish(result)
                now = monotonic()
                if now >= self._ticked_at + _TICK_S or supervisor.ready != self._announced_ready:
                    self._tick(now, announcer)
            except WorkerLost as lost:
                dispatcher.abandon(str(lost))
                supervisor.replace(str(lost))
                return 0.0
            return min(dispatcher.expire(now), self._ticked_at + _TICK_S)

    def _wait(self, wake_at: float) -> list[tuple[Any, int]]:
        watched: list[tuple[Any, int]] = [(self._sockets.router, _READABLE)]
        if self._supervisor.channel:
            watched.insert(0, (self._supervisor.channel.fileno(), _READABLE))
        # Waking a sleeping core would be a large part of a fast model's latency, so stay up for its result.
        awake_until = min(wake_at, self._dispatcher.quick_result_by())
        while monotonic() < awake_until:
            if events := zmq.zmq_poll(watched, 0):
                return events
            os.sched_yield()
        return zmq.zmq_poll(watched, math.ceil(max(0.0, wake_at - monotonic()) * 1000))

    def _tick(self, now: float, announcer: Announcer) -> None:
        supervisor = self._supervisor
        if supervisor.model is None:
            announcer.loading()
        elif supervisor.ready and not self._announced_ready:
            announcer.ready(supervisor.model)
        elif self._announced_ready and not supervisor.ready:
            announcer.recovering()
        if supervisor.heard_at > self._ticked_at:
            announcer.progress()
        self._ticked_at, self._announced_ready = now, supervisor.ready
        supervisor.tick(now)

    def is_ready(self) -> bool:
        return self._supervisor.ready and not self._dispatcher.draining

    def is_healthy(self) -> bool:
        progress_at = self._supervisor.heard_at if self._supervisor.model else self._ticked_at
        return self._ticked_at < 0 or monotonic() - progress_at < _UNHEALTHY_AFTER_S + self._dispatcher.deadline_s

    def collect(self) -> list[Metric]:
        dispatcher = self._dispatcher
        with self._turn:
            readings = metrics.Readings(
                received=dispatcher.received - dispatcher.unanswered,
                queued=dispatcher.backlog.frames,
                ready=self.is_ready(),
                restarts=self._supervisor.restarts,
                undelivered=self._sockets.undelivered,
                refused=self._sockets.gate.refused,
                deadline_s=dispatcher.deadline_s,
                model=self._supervisor.model,
            )
            return list(metrics.families(dispatcher.tally, readings))
