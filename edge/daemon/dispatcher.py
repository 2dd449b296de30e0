"""The life of a request: admitted, queued, inspected, and answered exactly once."""

import math
from collections import deque
from time import monotonic

import msgspec

from edge.config import MEGABYTE, Station
from edge.daemon.backlog import Backlog, Request
from edge.daemon.messages import Job
from edge.daemon.metrics import Tally
from edge.daemon.sockets import Sockets
from edge.daemon.supervisor import Supervisor, WorkerLost
from edge.errors import FrameError
from edge.result import ErrorReason, Result
from edge.wire import Layout, Tags, parse_header, readable_tags

_decode_result = msgspec.json.Decoder(Result).decode
_PACE_SAMPLES = 9
_PACE_MARGIN = 1.5
_QUICK_S = 0.001


class Dispatcher:
    """A request is in the backlog, or is `_current`, or has been answered. Methods may raise WorkerLost."""

    def __init__(self, station: Station, sockets: Sockets, supervisor: Supervisor) -> None:
        self.deadline_s = station.deadline_ms / 1000
        self.backlog = Backlog(station.limits.queue_frames, station.limits.queue_mb * MEGABYTE)
        self.tally = Tally(self.deadline_s)
        self.received = 0
        self.draining = False
        self._station, self._sockets, self._supervisor = station, sockets, supervisor
        self._max_frame_bytes = station.limits.max_frame_mb * MEGABYTE
        self._late = f"no verdict within the deadline of {station.deadline_ms:g} ms"
        self._current: Request | None = None
        self._started_at = 0.0
        self._recent_durations = deque([0.0], _PACE_SAMPLES)

    @property
    def unanswered(self) -> int:
        return self.backlog.frames + (self._current is not None)

    def quick_result_by(self) -> float:
        """When the worker should have answered, if its model is fast and no frame waits for the core; else 0."""
        quick = self._current and not self.backlog.frames and self._recent_durations[-1] < _QUICK_S
        return self._started_at + _QUICK_S if quick else 0.0

    def admit(self) -> None:
        """Takes one request from the socket."""
        route, parts = self._sockets.receive()
        arrived = monotonic()
        self.received += 1
        try:
            tags, layout = self._check(parts)
        except FrameError as error:
            self._send_error(route, readable_tags(parts[0]), arrived, error.reason, str(error))
            return
        request = Request(route, Job(tags, layout, len(parts[1]), arrived), parts[1], arrived + self.deadline_s)
        if self.draining:
            self._refuse(request, "not_ready", "the station is stopping")
        elif not self._supervisor.ready:
            self._refuse(request, "not_ready", "the station is loading its model")
        elif not self._supervisor.busy:
            self._start(request)
        else:
            for evicted in self.backlog.add(request):
                self._refuse(evicted, "overload", "the queue is full; frames arrive faster than they are inspected")

    def finish(self, encoded: bytes) -> None:
        """Passes on the worker's result, unless it is late, and gives the worker its next frame."""
        request, self._current = self._current, None
        now = monotonic()
        on_time = request is not None and now < request.due
        if request and on_time:
            self._sockets.reply(request.route, encoded)
        elif request:
            self._refuse(request, "deadline", self._late)
        result = _decode_result(encoded)
        if request and on_time:
            self.tally.count(result, now - request.job.arrived)
        if result.reason == "worker_fault":
            raise WorkerLost(f"the back end failed: {result.message}")
        self._recent_durations.append(now - self._started_at)
        if self.backlog.frames:
            self._start_next()

    def expire(self, now: float) -> float:
        """Answers what is due, and returns when the next request will be."""
        next_due = math.inf
        if self._current and self._current.due <= now:
            self._refuse(self._current, "deadline", self._late)
            self._current = None
        elif self._current:
            next_due = self._current.due
        if self.backlog.frames:
            for request in self.backlog.take_due(now):
                self._refuse(request, "deadline", self._late)
            next_due = min(next_due, self.backlog.next_due())
        return next_due

    def abandon(self, cause: str) -> None:
        """Answers every request, because the worker is lost."""
        if self._current:
            self._refuse(self._current, "worker_fault", cause)
            self._current = None
        for request in self.backlog.take_due(math.inf):
            self._refuse(request, "not_ready", f"{cause}, and is being replaced")

    def _check(self, parts: list[memoryview]) -> tuple[Tags, Layout | None]:
        if len(parts) != 2:
            found = "one part" if len(parts) == 1 else "more than two parts"
            raise FrameError(f"the request has {found}; send a JSON header, then the pixels")
        if (size := len(parts[1])) > self._max_frame_bytes:
            raise FrameError(f"the frame has {size} bytes; limits.max_frame_mb allows {self._max_frame_bytes}")
        tags, layout = parse_header(parts[0], size)
        if tags.recipe is not None and tags.recipe != self._station.recipe:
            served = repr(self._station.recipe) if self._station.recipe else "no named recipe"
            raise FrameError(f"recipe is {tags.recipe!r}; this station has {served}")
        return tags, layout

    def _start_next(self) -> None:
        # Under overload the oldest frame is always about to expire. Starting it would make every frame late.
        usual_s = sorted(self._recent_durations)[len(self._recent_durations) // 2]
        request = self.backlog.take()
        while self.backlog.frames and request.due < monotonic() + _PACE_MARGIN * usual_s:
            self._refuse(request, "deadline", f"{self._late}: the frame waited too long in the queue")
            request = self.backlog.take()
        self._start(request)

    def _start(self, request: Request) -> None:
        self._current = request
        self._started_at = monotonic()
        self._supervisor.submit(request.job, request.pixels, request.due)

    def _refuse(self, request: Request, reason: ErrorReason, message: str) -> None:
        self._send_error(request.route, request.job.tags, request.job.arrived, reason, message)

    def _send_error(self, route: list[bytes], tags: Tags, arrived: float, reason: ErrorReason, message: str) -> None:
        model = self._supervisor.model
        latency_s = monotonic() - arrived
        result = Result(
            part_id=tags.part_id,
            camera=tags.camera_name,
            seq=tags.seq,
            verdict="error",
            reason=reason,
            message=message,
            bundle=model.bundle if model else None,
            backend=model.backend if model else None,
            precision=model.precision if model else None,
            timings_ms={"total": round(latency_s * 1000, 4)},
        )
        self._sockets.reply(route, result.to_json())
        self.tally.count(result, latency_s)
