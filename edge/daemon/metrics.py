"""What the station counts. docs/metrics.md lists it.

The loop only bumps plain numbers; Prometheus' objects are built when someone scrapes.
"""

import itertools
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from edge.daemon.messages import Model
from edge.result import Result

STAGES = ("queue", "preprocess", "features", "infer", "decide")
"""Only a bundle with descriptors has `features`."""
MAX_CAMERAS = 32
_CAMERA_CHARACTERS = 64


class Histogram:
    def __init__(self, bounds: list[float]) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def observe(self, seconds: float) -> None:
        self._counts[bisect_left(self._bounds, seconds)] += 1
        self._sum += seconds

    def add_to(self, family: HistogramMetricFamily, labels: list[str]) -> None:
        names = [*map(str, self._bounds), "+Inf"]
        family.add_metric(labels, list(zip(names, itertools.accumulate(self._counts), strict=True)), self._sum)


def bucket_bounds(deadline_s: float) -> list[float]:
    """Four to a decade from 0.1 ms, then the deadline."""
    steps = (float(f"{digit}e{exponent}") for exponent in range(-4, 4) for digit in (1, 2, 3, 5))
    return [*(bound for bound in steps if bound < deadline_s), deadline_s]


class Tally:
    """Every reply that the station has given."""

    def __init__(self, deadline_s: float) -> None:
        self.parts: Counter[tuple[str, str, str]] = Counter()
        bounds = bucket_bounds(deadline_s)
        self.latency = Histogram(bounds)
        self.stages = {stage: Histogram(bounds) for stage in STAGES}
        self._cameras: set[str] = set()

    def count(self, result: Result, latency_s: float) -> None:
        self.parts[self._label(result.camera), result.verdict, result.reason or ""] += 1
        self.latency.observe(latency_s)
        if result.verdict != "error":
            for stage, histogram in self.stages.items():
                if stage in result.timings_ms:
                    histogram.observe(result.timings_ms[stage] / 1000)

    def _label(self, camera: str | None) -> str:
        label = (camera or "unnamed")[:_CAMERA_CHARACTERS]
        if len(self._cameras) < MAX_CAMERAS:
            self._cameras.add(label)
        return label if label in self._cameras else "other"


class Readings(NamedTuple):
    """The rest of the station's state, at one instant."""

    received: int
    queued: int
    ready: bool
    restarts: int
    undelivered: int
    refused: int
    deadline_s: float
    model: Model | None


def families(tally: Tally, now: Readings) -> Iterator[Metric]:
    yield CounterMetricFamily("edge_frames_received", "Requests received and no longer waiting.", now.received)
    parts = CounterMetricFamily("edge_parts", "Replies given.", labels=["camera", "verdict", "reason"])
    for labels, count in tally.parts.items():
        parts.add_metric(labels, count)
    yield parts
    latency = HistogramMetricFamily("edge_latency_seconds", "From a request's arrival to its reply.")
    tally.latency.add_to(latency, [])
    yield latency
    stages = HistogramMetricFamily("edge_stage_seconds", "Each stage of the inspected parts.", labels=["stage"])
    for stage, histogram in tally.stages.items():
        histogram.add_to(stages, [stage])
    yield stages
    yield GaugeMetricFamily("edge_queue_depth", "Frames that wait for the worker.", now.queued)
    yield GaugeMetricFamily("edge_ready", "1 while frames are inspected.", now.ready)
    yield GaugeMetricFamily("edge_deadline_seconds", "The station's deadline.", now.deadline_s)
    yield CounterMetricFamily("edge_worker_restarts", "Workers replaced.", now.restarts)
    yield CounterMetricFamily("edge_replies_undelivered", "Replies to clients gone or not reading.", now.undelivered)
    yield CounterMetricFamily("edge_connections_refused", "Peers with a wrong address or key.", now.refused)
    info = GaugeMetricFamily("edge_model_info", "What is loaded.", labels=["bundle", "backend", "precision"])
    if now.model:
        info.add_metric([now.model.bundle, now.model.backend, now.model.precision], 1)
    yield info
