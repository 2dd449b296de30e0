"""What the reader of each file type gives."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.errors import FrameError


class Raster(NamedTuple):
    """A file's samples, at their own depth and not yet turned upright."""

    pixels: NDArray[Any]
    """HxW gray or HxWx3 BGR."""
    alpha: NDArray[Any] | None = None
    """Only where some pixel is not opaque."""
    bits: int | None = None
    """The significant bits, where the file states them. A plain 16-bit file may hold fewer."""
    white: int | None = None
    """A PGM's or PPM's own maximum."""
    white_is_zero: bool = False


class Opened(NamedTuple):
    """A file of which only the header has been read. The size is as stored."""

    height: int
    width: int
    orientation: int
    """As EXIF numbers it: 1 is upright."""
    load: Callable[[], Raster]


def unsupported(kind: str, feature: str) -> NoReturn:
    raise FrameError(f"a {kind} with {feature} is not supported; save it as a gray or RGB PNG of 8 or 16 bits")


def several_images() -> NoReturn:
    raise FrameError("the file holds several pages or frames; save one image per file")


def unless_opaque(alpha: NDArray[Any], opaque: float) -> NDArray[Any] | None:
    return alpha if alpha.min() < opaque else None


def widened(values: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Values of up to 8 bits, spread over 0 to 255."""
    levels = np.resize(np.linspace(0, 255, 1 << bits).round().astype(np.uint8), 256)
    return np.asarray(cv2.LUT(values.reshape(len(values), -1), levels).reshape(values.shape), np.uint8)


def unpack_bits(rows: NDArray[np.uint8], bits: int, count: int) -> NDArray[Any]:
    """The first `count` values of each row, which holds them highest bit first and with no gaps."""
    digits = np.unpackbits(rows, axis=-1, count=count * bits).reshape(*rows.shape[:-1], count, bits)
    values: NDArray[Any] = digits[..., 0].astype(np.uint8 if bits <= 8 else np.uint16)
    for place in range(1, bits):
        values = values << 1 | digits[..., place]
    return values


def painted(indices: NDArray[Any], palette: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """`palette` has a row of B, G and R for each index. A gray one gives a gray image."""
    if len(palette) < 1 << 8 * indices.itemsize and indices.max() >= len(palette):
        raise ValueError("a pixel's colour is not in the palette")
    colours = palette[:, 0] if (palette == palette[:, :1]).all() else palette
    if indices.itemsize > 1:
        return colours.take(indices, 0)
    if np.array_equal(colours, np.arange(len(colours))):
        return indices
    table = np.resize(colours, (256, 1, *colours.shape[1:]))
    return np.asarray(cv2.LUT(indices, table) if colours.ndim == 1 else cv2.applyColorMap(indices, table))


def read_by_opencv(data: bytes | memoryview, height: int, width: int) -> Raster:
    pixels: NDArray[Any] | None = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None or pixels.shape[:2] != (height, width):
        raise ValueError("its pixels cannot be decoded")
    if pixels.shape[2:] != (4,):
        return Raster(pixels)
    return Raster(cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR), unless_opaque(pixels[..., 3], np.iinfo(pixels.dtype).max))
