"""WebP, GIF, PBM, PGM and PPM files."""

import io
from typing import cast

import PIL.Image
import PIL.ImageFile
import PIL.WebPImagePlugin  # else Pillow imports every plugin that it has, while the first WebP waits

from edge.imaging import orientation
from edge.imaging.filetypes.raster import Opened, Raster, read_by_opencv, several_images

PIL.Image.preinit()  # else the first file waits for it


def read(data: bytes | memoryview) -> Opened:
    with PIL.Image.open(io.BytesIO(data), formats=("WEBP", "PPM", "GIF")) as header:
        if getattr(header, "is_animated", False):
            several_images()
        (width, height), white, has_alpha = header.size, _declared_white(header), header.has_transparency_data
        turn = orientation.from_exif(header.info.get("exif", b""))

    def load() -> Raster:
        raster = read_by_opencv(data, height, width)
        return Raster(raster.pixels, raster.alpha if has_alpha else None, white=white)

    return Opened(height, width, turn, load)


def _declared_white(header: PIL.Image.Image) -> int | None:
    """A binary PGM's or PPM's maximum value, unless that is 255 or 65535. OpenCV does not apply it."""
    if header.format != "PPM":
        return None
    decoder, _, _, arguments = cast(PIL.ImageFile.ImageFile, header).tile[0]
    return int(arguments[-1]) if decoder == "ppm" and arguments and arguments[-1] != 65535 else None
