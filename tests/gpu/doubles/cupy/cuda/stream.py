import itertools
import threading
import time
import weakref

from cupy import _machine
from cupy._machine import CUDARuntimeError, State

streams = weakref.WeakValueDictionary()
_handles = itertools.count(0x1000)


class _Capture:
    def __init__(self, origin):
        self.origin, self.streams, self.works, self.spoilt = origin, {origin: origin._tail}, [], False


class _Pollable:
    _polls = 0

    @property
    def done(self):
        """Busy for the first few times that it is asked."""
        self._polls += 1
        if self._polls % 3 == 0 or _machine.is_finished(self._tail):
            try:
                self.synchronize()
            except CUDARuntimeError:
                return False  # as CuPy's, which only compares the status with success
            return True
        return False

    def synchronize(self):
        self._polls = 0
        _machine.finish(self._tail)


class Event(_Pollable):
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._tail, self._capture = [], None
        self.ptr = next(_handles)
        streams[self.ptr] = self

    def record(self, stream=None):
        stream = stream or get_current_stream()
        stream._enqueue(lambda: setattr(self, "_time", time.perf_counter()))
        self._tail, self._capture = stream._tail, State.capture if stream.is_capturing() else None


def get_elapsed_time(start_event, end_event):
    return 1000 * (end_event._time - start_event._time)


class Stream(_Pollable):
    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self._tail = []
        self.ptr = 0 if null else next(_handles)
        streams[self.ptr] = self

    def __enter__(self):
        _current.stack.append(self)
        return self

    def __exit__(self, *args):
        _current.stack.pop()

    def _enqueue(self, action, memory=()):
        if self.is_capturing():
            self._tail = [_machine.Work(action, self._tail, memory)]
            State.capture.works += self._tail
        else:
            _machine.forbid_in_capture("work on a stream outside the graph")
            self._tail = [_machine.submit(action, self._tail, memory)]

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        if event._capture is not (State.capture if event._capture or self.is_capturing() else None):
            raise CUDARuntimeError("cudaErrorStreamCaptureIsolation: the event is on the other side of a capture")
        if event._capture and not self.is_capturing():
            State.capture.streams[self], self._tail = self._tail, []
        self._tail = self._tail + event._tail

    def is_capturing(self):
        return bool(State.capture) and self in State.capture.streams

    def begin_capture(self, mode=None):
        if not self.ptr or State.capture:
            raise RuntimeError("cannot capture on the default stream, or twice")
        State.capture, self._tail = _Capture(self), []

    def end_capture(self):
        if not State.capture:
            raise CUDARuntimeError("cudaErrorIllegalState: the stream is not capturing")
        capture, State.capture = State.capture, None
        joined, stack = set(), list(self._tail)
        while stack:
            if (work := stack.pop()) not in joined:
                joined.add(work)
                stack += work.after
        for stream, tail in capture.streams.items():
            stream._tail = tail
        if capture.spoilt or capture.origin is not self or len(joined) != len(capture.works):
            raise CUDARuntimeError("cudaErrorStreamCaptureInvalidated, or a stream was left unjoined")
        State.captures += 1
        return Graph(capture.works)


class Graph:
    def __init__(self, _works):
        self._works = _works

    def launch(self, stream=None):
        State.graph_launches += 1
        (stream or get_current_stream())._enqueue(lambda: _machine.run_latest_first(self._works))

    def upload(self, stream=None):
        pass


Stream.null = streams[1] = Stream(null=True)


class _Current(threading.local):
    def __init__(self):
        self.stack = [Stream.null]


_current = _Current()


def get_current_stream(device_id=-1):
    return _current.stack[-1]
