"""WebP, GIF, PBM, PGM and PPM files."""

import io
import re
from typing import cast

import PIL.Image
import PIL.ImageFile
import PIL.WebPImagePlugin  # else Pillow imports every plugin that it has, while the first WebP waits

from edge.imaging import orientation
from edge.imaging.filetypes.raster import Opened, Raster, read_by_opencv, several_images

PIL.Image.preinit()  # else the first file waits for it
_NEXT_IMAGE = re.compile(rb"\s*P[1-6]\s")


def read(data: bytes | memoryview) -> Opened:
    with PIL.Image.open(io.BytesIO(data), formats=("WEBP", "PPM", "GIF")) as header:
        if getattr(header, "is_animated", False):
            several_images()
        (width, height), white, has_alpha = header.size, _declared_white(header), header.has_transparency_data
        turn = orientation.from_exif(header.info.get("exif", b""))
        start = header.tile[0].offset if data[:2] in (b"P5", b"P6") else 0

    def load() -> Raster:
        raster = read_by_opencv(data, height, width)
        if start and (rest := data[start + raster.pixels.nbytes :]):
            if _NEXT_IMAGE.match(rest):
                several_images()
            if data[start - 1 : start + 1] == b"\r\n":  # only one byte should end the header
                if len(rest) > 1:
                    raise ValueError("it is too long, as after a transfer that changed its line ends")
                raster = read_by_opencv(b"".join((data[: start - 1], data[start:])), height, width)
        return Raster(raster.pixels, raster.alpha if has_alpha else None, white=white)

    return Opened(height, width, turn, load)


def _declared_white(header: PIL.Image.Image) -> int | None:
    """A PGM's or PPM's maximum value, where OpenCV does not apply it and it is neither 255 nor 65535."""
    if header.format != "PPM":
        return None
    decoder, _, _, arguments = cast(PIL.ImageFile.ImageFile, header).tile[0]
    white = int(arguments[-1]) if decoder != "raw" and isinstance(arguments, tuple) else 65535
    return white if white != 65535 and (decoder == "ppm" or white > 255) else None
