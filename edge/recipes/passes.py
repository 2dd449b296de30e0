"""One frame's way through several models."""

import dataclasses
from time import monotonic

from edge.errors import FrameError
from edge.frame import Frame, Image, Region
from edge.imaging.pixels import image_of
from edge.inspector import Inspector, Screening
from edge.result import Result


class Passes:
    """Decodes the frame once, and adds up the time that each stage takes."""

    def __init__(self, frame: Frame, gray: bool) -> None:
        self._frame, self._gray = frame, gray
        self._decoded: dict[bool, tuple[Image, Frame]] = {}
        self.doubt: FrameError | None = None
        """The first that any screening had. The frame may then fail, but not pass."""
        self._spent = {"queue": 1e3 * (monotonic() - frame.arrived), "preprocess": 0.0}

    def image(self) -> Image:
        """Raises FrameError."""
        return self._decode(self._gray)[0]

    def run(
        self, inspector: Inspector, region: Region | None, *, screen: Screening = True, attach: bool = False
    ) -> Result:
        """Raises FrameError when the frame cannot be decoded."""
        # A mono model that decides spares every good part the colour that only its locator needs.
        _, frame = self._decode(self._gray and inspector.bundle.manifest.preprocess.channels == 1)
        if attach and self._frame.attach:
            frame = dataclasses.replace(frame, attach=self._frame.attach)
        result, doubt = inspector.examine(frame, region, None, screen)
        self.doubt = self.doubt or doubt
        for stage, milliseconds in result.timings_ms.items():
            if stage not in ("queue", "total"):
                self._spent[stage] = self._spent.get(stage, 0.0) + milliseconds
        return result

    def timings_ms(self) -> dict[str, float]:
        spent = self._spent | {"total": 1e3 * (monotonic() - self._frame.arrived)}
        return {stage: int(milliseconds * 1e4) / 1e4 for stage, milliseconds in spent.items()}

    def _decode(self, gray: bool) -> tuple[Image, Frame]:
        if gray not in self._decoded:
            started = monotonic()
            image = image_of(self._frame, gray=gray)
            self._decoded[gray] = image, Frame(image)
            self._spent["preprocess"] += 1e3 * (monotonic() - started)
        return self._decoded[gray]
