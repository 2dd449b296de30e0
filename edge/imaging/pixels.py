"""Whatever a Frame holds, to 8-bit gray or BGR."""

import numpy as np

from edge.errors import FrameError
from edge.frame import MIN_SIDE, Frame, Image, Region
from edge.imaging.decode import decode
from edge.imaging.filetypes import is_image_file
from edge.imaging.formats import unpack


def image_of(frame: Frame, *, gray: bool = False) -> Image:
    """May be the frame's own array. With `gray`, colour is left out where that saves time. Raises FrameError."""
    pixels = frame.pixels
    if isinstance(pixels, bytes | bytearray | memoryview):
        if not (frame.pixel_format and frame.width and frame.height) or is_image_file(pixels):
            image = decode(pixels, frame.pixel_format, gray=gray)
            if frame.decoded is not None:
                frame.decoded.append(image)
            return image
        pixels = np.frombuffer(pixels, np.uint8)
    if hasattr(pixels, "__cuda_array_interface__"):
        raise FrameError("the frame is on a GPU, and this recipe or back end reads only host memory; copy it there")
    if not isinstance(pixels, np.ndarray):
        raise FrameError(f"the frame is a {type(pixels).__name__}; expected a NumPy array or an image's bytes")
    return unpack(pixels, frame.pixel_format, frame.width, frame.height, gray=gray)


def check_region(region: Region, height: int, width: int) -> None:
    """Cutting a region to fit would leave some of the part unseen."""
    left, top, across, down = region
    if min(left, top) < 0 or min(across, down) < MIN_SIDE or left + across > width or top + down > height:
        raise FrameError(f"the region {across}x{down} at ({left}, {top}) does not lie in the {width}x{height} frame")
