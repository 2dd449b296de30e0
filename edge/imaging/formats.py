"""Raw camera pixels to 8-bit gray or BGR."""

from typing import Any, NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.errors import FrameError
from edge.frame import MAX_PIXELS, MIN_SIDE, Image


class PixelFormat(NamedTuple):
    channels: int
    bits: int
    to_bgr: int | None = None

    @property
    def dtype(self) -> str:
        return "uint8" if self.bits == 8 else "uint16"


_DEPTHS = (8, 10, 12, 14, 16)
PIXEL_FORMATS = {
    **{f"Mono{bits}": PixelFormat(1, bits) for bits in _DEPTHS},
    **{f"BGR{bits}": PixelFormat(3, bits) for bits in _DEPTHS},
    **{f"RGB{bits}": PixelFormat(3, bits, cv2.COLOR_RGB2BGR) for bits in _DEPTHS},
    "BGRa8": PixelFormat(4, 8, cv2.COLOR_BGRA2BGR),
    "RGBa8": PixelFormat(4, 8, cv2.COLOR_RGBA2BGR),
}


def pixel_format_named(name: str) -> PixelFormat:
    if name not in PIXEL_FORMATS:
        raise FrameError(f"pixel_format is {name!r}; choose one of {', '.join(PIXEL_FORMATS)}")
    return PIXEL_FORMATS[name]


def check_size(height: int, width: int) -> None:
    if min(height, width) < MIN_SIDE:
        raise FrameError(f"the frame is {width}x{height}; each side must be at least {MIN_SIDE} pixels")
    if height * width > MAX_PIXELS:
        raise FrameError(f"the frame is {width}x{height}; the limit is {MAX_PIXELS // 10**6} megapixels")


def unpack(pixels: NDArray[Any], format_name: str | None) -> Image:
    """Returns `pixels` itself when it is already 8-bit gray or BGR."""
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.ndim != 2 and pixels.shape[2:] not in ((3,), (4,)):
        raise FrameError(f"the pixels have shape {list(pixels.shape)}; expected HxW or HxWx3")
    check_size(*pixels.shape[:2])
    channels = 1 if pixels.ndim == 2 else pixels.shape[2]
    if format_name is None:
        if pixels.dtype == np.uint8 and channels != 4:
            return pixels
        raise FrameError(
            f"the pixels are {pixels.dtype} with {channels} channel(s); send uint8 gray or BGR, "
            "or declare a pixel_format such as Mono12 or BGRa8"
        )
    layout = pixel_format_named(format_name)
    if (pixels.dtype.name, channels) != (layout.dtype, layout.channels):
        raise FrameError(
            f"the pixels are {pixels.dtype} with {channels} channel(s); "
            f"{format_name} is {layout.dtype} with {layout.channels}"
        )
    if layout.bits > 8:
        pixels = to_eight_bits(pixels, layout.bits)
    return pixels if layout.to_bgr is None else cast(Image, cv2.cvtColor(pixels, layout.to_bgr))


def to_eight_bits(pixels: NDArray[np.uint16], bits: int) -> Image:
    """Keeps the top eight bits, as a camera does. Scaling per image would hide a change of exposure."""
    if (peak := int(pixels.max())) >> bits:
        raise FrameError(f"a pixel has the value {peak}, which does not fit the declared {bits} bits")
    return np.right_shift(pixels, bits - 8, out=np.empty(pixels.shape, np.uint8), casting="unsafe")
