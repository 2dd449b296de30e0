"""A request, as the daemon received it, made into a Frame."""

import numpy as np
from numpy.typing import NDArray

from edge.frame import Frame
from edge.wire import Layout, Tags


def frame_of(tags: Tags, layout: Layout | None, payload: bytes | memoryview, arrived: float) -> Frame:
    """The frame borrows `payload`."""
    pixels = np.ndarray(layout.shape, layout.dtype, payload) if layout else payload
    identity = tags.camera_name, tags.part_id, tags.seq
    size = tags.width, tags.height
    return Frame(pixels, tags.pixel_format, *identity, arrived, *size, tags.attach, tags.challenge, decoded=[])


def rows_of(frame: Frame) -> NDArray[np.uint8]:
    """The bytes of a frame from `frame_of` that has been judged, a row of the picture to a row."""
    pixels = frame.decoded[0] if frame.decoded else frame.pixels
    array = np.ascontiguousarray(pixels) if isinstance(pixels, np.ndarray) else np.frombuffer(pixels, np.uint8)
    height = len(array) if frame.decoded or not frame.height else frame.height
    return np.ndarray((height, array.nbytes // height), np.uint8, array)
