"""Image files to upright 8-bit gray or BGR, or an error that names the cause."""

from typing import cast

import cv2
import numpy as np

from edge.errors import FrameError
from edge.frame import Image
from edge.imaging.filetypes import read_header, read_raster
from edge.imaging.filetypes.raster import Raster
from edge.imaging.formats import pixel_format_named, to_eight_bits
from edge.imaging.orientation import UPRIGHT, upright

_KINDS = {"i": "signed", "f": "floating-point", "u": "unsigned"}


def decode(data: bytes | memoryview, format_name: str | None = None, *, gray: bool = False) -> Image:
    """`format_name` gives the significant bits, and the order of a mosaic. With `gray`, colour may be left out."""
    layout = None if format_name is None else pixel_format_named(format_name)
    mosaic = layout if layout and layout.is_mosaic else None
    opened = read_header(data, gray=gray and not mosaic)
    # A program that turns a TIFF may have turned its samples or only set its tag.
    if mosaic and opened.orientation != UPRIGHT and bytes(data[:2]) in (b"II", b"MM"):
        raise FrameError(f"the TIFF is rotated, which changes the order of {format_name}; save it upright")
    raster = read_raster(opened)
    if raster.alpha is not None:
        raise FrameError("the image has transparent pixels; flatten it onto its background")
    pixels = _in_eight_bits(raster, format_name)
    if raster.white_is_zero:
        pixels = ~pixels
    if mosaic:
        if pixels.ndim == 3 and (pixels != pixels[..., :1]).any():
            raise FrameError(f"the image is in colour, but {format_name} is a gray mosaic; declare no Bayer format")
        pixels = mosaic.converted(pixels if pixels.ndim == 2 else pixels[..., 0], gray)
    return upright(pixels, opened.orientation)


def _in_eight_bits(raster: Raster, format_name: str | None) -> Image:
    pixels, white = raster.pixels, raster.white
    if pixels.dtype not in (np.uint8, np.uint16):
        raise FrameError(
            f"the image holds {_KINDS[pixels.dtype.kind]} values ({pixels.dtype}), which are not supported; "
            "save it with 8 or 16 unsigned bits per channel"
        )
    stored = max(8, white.bit_length()) if white else raster.bits or 8 * pixels.itemsize
    bits = _check_depth(stored, format_name) or raster.bits
    if white:
        return cast(Image, cv2.convertScaleAbs(pixels, alpha=255 / white))
    if pixels.dtype == np.uint8:
        return cast(Image, pixels)
    if bits is None and (peak := int(pixels.max())) < 1 << 14:
        raise FrameError(
            f"the 16-bit image peaks at {peak}, so it may be dark or may hold 10, 12 or 14 bits; "
            "declare its pixel format, such as Mono12 or Mono16"
        )
    return to_eight_bits(pixels, bits or 16)


def _check_depth(stored: int, format_name: str | None) -> int | None:
    """The declared bits. A file of another depth is not what the camera made, or not from that camera."""
    if format_name is None:
        return None
    bits = pixel_format_named(format_name).bits
    if bits != stored and not 8 < bits < stored == 16:
        raise FrameError(
            f"the image has {stored} bits a channel, but {format_name} has {bits}; declare the file's own format"
        )
    return bits
