"""The pictures that the page may ask for. None is decoded or encoded before it does."""

import threading
from collections.abc import Collection
from typing import NamedTuple

import cv2

from edge.bounded import MEGABYTE
from edge.frame import Frame
from edge.imaging.pixels import image_of
from edge.sinks import Capture

_LONGEST_SIDE = 1280
_JPEG_QUALITY = 85
_SPARE = 16
"""Pictures that have left the page stay a while, for the browser that was just told of them."""
_MOST_BYTES = 256 * MEGABYTE


class Picture(NamedTuple):
    jpeg: bytes
    frame_width: int
    """Boxes are in the frame's pixels, and the JPEG may be smaller."""


class Gallery:
    def __init__(self) -> None:
        cv2.setNumThreads(0)
        self.encoded = 0
        self._held: dict[int, Capture | Picture] = {}
        self._lock, self._encoding = threading.Lock(), threading.Lock()

    def __contains__(self, number: int) -> bool:
        return number in self._held

    def hang(self, captures: dict[int, Capture], shown: Collection[int]) -> None:
        with self._lock:
            held = self._held
            held.update(captures)
            leaving = [number for number in held if number not in shown]
            for number in leaving[:-_SPARE]:
                del held[number]
            sizes = {number: len(item.payload) for number, item in held.items() if isinstance(item, Capture)}
            for number in sorted(sizes, key=lambda number: (number in shown, number))[:-1]:
                if sum(sizes.values()) > _MOST_BYTES:
                    del held[number], sizes[number]

    def picture(self, number: int) -> Picture | None:
        """Encoded once, however many browsers ask. Raises FrameError."""
        with self._encoding:
            item = self._held.get(number)
            if not isinstance(item, Capture):
                return item
            picture = self.encode(item.frame())
            with self._lock:
                if number in self._held:
                    self._held[number] = picture
            return picture

    def encode(self, frame: Frame) -> Picture:
        image = image_of(frame)
        height, width = image.shape[:2]
        # A whole factor is OpenCV's fast path, and averaging keeps a thin scratch visible.
        factor = -(-max(height, width) // _LONGEST_SIDE)
        size = max(1, width // factor), max(1, height // factor)
        cropped = image[: size[1] * factor, : size[0] * factor]
        small = cv2.resize(cropped, size, interpolation=cv2.INTER_AREA) if factor > 1 else image
        self.encoded += 1
        return Picture(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes(), width)
