"""Tells the station, four times a second, whether a camera is delivering and where its count stands."""

import logging

from edge.client import Client
from edge.sources.feed import Feed
from edge.wire import CameraReport

log = logging.getLogger(__name__)

_EVERY_S = 0.25
_PATIENCE_S = 2.0


class Beacon:
    """It has a connection and a thread apart from the frames, which can wait for a driver or a slow link."""

    def __init__(self, feed: Feed, client: Client) -> None:
        self._feed, self._client = feed, client
        self._refusal: str | None = None

    def run(self) -> None:
        with self._client:
            while not self._feed.ended.is_set():
                self._feed.news.clear()
                self._report(self._feed.report())
                self._feed.news.wait(_EVERY_S)
            self._report(CameraReport(leaving=True), patience_s=_EVERY_S)

    def _report(self, report: CameraReport, patience_s: float = _PATIENCE_S) -> None:
        if not self._client.can_send(_EVERY_S):
            return
        if not (admission := self._client.report_camera(self._feed.name, self._feed.run_id, report, patience_s)):
            return
        if admission.refusal and admission.refusal != self._refusal:
            log.warning("%s: the station does not admit this camera: %s", self._feed.name, admission.refusal)
        self._refusal = admission.refusal
        if not admission.refusal:
            self._feed.admit(admission.last_count)
