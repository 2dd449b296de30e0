"""A reader for each type of image file.

A reader raises FrameError for a sound file that it does not support. Any other exception means damage.
"""

import contextlib
import re
from collections.abc import Iterator

import PIL.Image

from edge.errors import FrameError
from edge.frame import MAX_PIXELS
from edge.imaging.filetypes import bmp, jpeg, others, png, tiff
from edge.imaging.filetypes.raster import Opened, Raster
from edge.imaging.formats import check_size

_READERS = {"PNG": png.read, "BMP": bmp.read, "TIFF": tiff.read, "other": others.read}
_SIGNATURES = re.compile(
    rb"(?P<PNG>\x89PNG\r\n)|(?P<BMP>BM.{12}[\x0c-\x7c]\0\0\0)|(?P<TIFF>II[*+]\0|MM\0[*+])"
    rb"|(?P<other>RIFF.{4}WEBP|P[1-6]\s+(?:#|\d+\s+\d)|GIF8[79]a)",
    re.DOTALL,
)


def is_image_file(data: bytes | memoryview) -> bool:
    """By more than the first two or three bytes, which raw pixels can match by chance."""
    return bool(_SIGNATURES.match(data) or jpeg.read_header(data))


def is_lossy(data: bytes | memoryview) -> bool:
    return data[:3] == jpeg.SIGNATURE or data[8:16] == b"WEBPVP8 "


def read_header(data: bytes | memoryview, *, gray: bool = False) -> Opened:
    """With `gray`, colour may be left out. Raises FrameError."""
    with _as_damage():
        if data[:3] == jpeg.SIGNATURE:
            opened = jpeg.read(data, gray)
        elif found := _SIGNATURES.match(data):
            opened = _READERS[str(found.lastgroup)](data)
        else:
            what = "empty" if not len(data) else "not an image, or of another type (HEIC, camera RAW)"
            raise FrameError(
                f"the file is {what}; expected JPEG, PNG, BMP, TIFF, WebP, PGM, PPM or GIF, "
                "or raw pixels with their pixel_format, width and height"
            )
    check_size(opened.height, opened.width)
    return opened


def read_raster(opened: Opened) -> Raster:
    """Raises FrameError."""
    with _as_damage():
        return opened.load()


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except FrameError:
        raise
    except PIL.Image.DecompressionBombError:
        raise FrameError(f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except PIL.UnidentifiedImageError:
        raise FrameError("the image is damaged or cut short: its header cannot be read") from None
    except Exception as error:  # on a damaged file the parsers can raise anything
        raise FrameError(f"the image is damaged or cut short: {error}") from error
