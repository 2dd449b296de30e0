"""Image files to upright 8-bit gray or BGR, or an error that names the cause."""

import contextlib
import io
from collections.abc import Callable
from typing import Any, cast

import cv2
import numpy as np
import PIL.Image
import PIL.ImageFile
import simplejpeg
from numpy.typing import NDArray

from edge.errors import FrameError
from edge.frame import MAX_PIXELS, Image
from edge.imaging.formats import check_size, pixel_format_named, to_eight_bits

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF")
_JPEG = ("JPEG", "MPO")  # MPO is a phone's JPEG with a preview or depth map appended
_EXIF_ORIENTATION, _TIFF_SUBFILE_TYPE, _TIFF_PHOTOMETRIC = 274, 254, 262
_THUMBNAIL, _WHITE_IS_ZERO = 1, 0
_UPRIGHT: dict[int, Callable[[NDArray[Any]], NDArray[Any]]] = {
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: np.rot90(pixels, -1),
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: np.rot90,
}


def decode(data: bytes | memoryview, format_name: str | None = None, *, gray: bool = False) -> Image:
    """`format_name` gives the significant bits of a 16-bit file. With `gray`, a JPEG's colour is not decoded."""
    bits = None if format_name is None else pixel_format_named(format_name).bits
    try:
        with PIL.Image.open(io.BytesIO(data), formats=_FORMATS) as header:
            check_size(header.height, header.width)
            if header.format in _JPEG:
                pixels = _decode_jpeg(data, gray or header.mode == "L")
            else:
                pixels = _decode_other(data, header, bits)
            turn = _UPRIGHT.get(_orientation(header))
    except PIL.UnidentifiedImageError:
        found = "empty" if not len(data) else "not an image, or of another type (HEIC, camera RAW)"
        raise FrameError(f"the file is {found}; expected JPEG, PNG, BMP, TIFF, WebP, PGM, PPM or GIF") from None
    except PIL.Image.DecompressionBombError:
        raise FrameError(f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except FrameError:
        raise
    except Exception as error:  # on a damaged file the parsers can raise anything
        raise FrameError(f"the image is damaged or cut short: {error}") from error
    return np.ascontiguousarray(turn(pixels)) if turn else pixels


def _orientation(header: PIL.Image.Image) -> int:
    # A TIFF has no "exif" entry, and OpenCV turns it upright by itself. Viewers ignore EXIF that they cannot read.
    with contextlib.suppress(Exception):
        return int(header.getexif().get(_EXIF_ORIENTATION, 1)) if "exif" in header.info else 1
    return 1


def _decode_jpeg(data: bytes | memoryview, gray: bool) -> Image:
    # Strict, because libjpeg otherwise paints damaged blocks gray and the part is judged on them.
    pixels: Image = simplejpeg.decode_jpeg(data, "GRAY" if gray else "BGR", strict=True)
    return pixels[..., 0] if gray else pixels


def _decode_other(data: bytes | memoryview, header: PIL.Image.Image, bits: int | None) -> Image:
    if _has_further_images(header):
        raise FrameError("the file holds several pages or frames; save one image per file")
    white = _declared_white(header)
    if header.format == "TIFF" and header.info["compression"] != "raw":
        header.load()  # raises on a damaged strip, which OpenCV would leave black
    pixels: NDArray[Any] | None = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise FrameError(f"the {header.format} image is damaged or cut short")
    if pixels.dtype not in (np.uint8, np.uint16):
        raise FrameError(f"the image holds {pixels.dtype} values; save it with 8 or 16 bits per channel")
    if pixels.shape[2:] in ((2,), (4,)):
        if header.has_transparency_data and pixels[..., -1].min() < np.iinfo(pixels.dtype).max:
            raise FrameError("the image has transparent pixels; flatten it onto its background")
        pixels = np.ascontiguousarray(pixels[..., :3] if pixels.shape[2] == 4 else pixels[..., 0])
    if white:
        return cast(Image, cv2.convertScaleAbs(pixels, alpha=255 / white))
    if pixels.dtype == np.uint8:
        return cast(Image, pixels)
    if bits in (None, 8) and (peak := int(pixels.max())) < 1 << 14:
        raise FrameError(
            f"the 16-bit image peaks at {peak}, so it may be dark or may hold 10, 12 or 14 bits; "
            "declare its pixel format, such as Mono12 or Mono16"
        )
    image = to_eight_bits(pixels, bits if bits and bits > 8 else 16)
    # OpenCV inverts such a TIFF only at 8 bits.
    return ~image if _tiff_tag(header, _TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO else image


def _has_further_images(header: PIL.Image.Image) -> bool:
    """A TIFF's thumbnail does not count."""
    if not getattr(header, "is_animated", False):
        return False
    header.seek(1)
    only_thumbnail = _tiff_tag(header, _TIFF_SUBFILE_TYPE) == _THUMBNAIL and getattr(header, "n_frames", 0) == 2
    header.seek(0)
    return not only_thumbnail


def _declared_white(header: PIL.Image.Image) -> int | None:
    """A binary PGM's or PPM's maximum value, unless that is 255 or 65535. OpenCV does not apply it."""
    if header.format != "PPM":
        return None
    decoder, _, _, arguments = cast(PIL.ImageFile.ImageFile, header).tile[0]
    return int(arguments[-1]) if decoder == "ppm" and arguments and arguments[-1] != 65535 else None


def _tiff_tag(header: PIL.Image.Image, number: int) -> object:
    return getattr(header, "tag_v2", {}).get(number)
