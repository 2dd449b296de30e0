"""PNG files. Only the chunks that make up the picture reach the decoder, so no note or profile can upset it."""

import struct
from collections.abc import Iterator

import numpy as np

from edge.errors import FrameError
from edge.imaging import orientation
from edge.imaging.filetypes.raster import Opened, Raster, read_by_opencv, several_images, unless_opaque, unsupported

MAX_CHUNKS = 500_000
_PICTURE = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"}
_CHUNK = struct.Struct(">I4s")
_GRAY = 0


def read(data: bytes | memoryview) -> Opened:
    data = memoryview(data)
    if bytes(data[12:16]) == b"CgBI":
        unsupported("PNG", "Apple's CgBI layout")
    width, height, bits, colours = struct.unpack_from(">IIBB", data, 16)
    kept, bodies, frames = [data[:8]], {}, 0
    for name, chunk in _chunks(data):
        if name in _PICTURE:
            kept.append(chunk)
        # A picture that comes before the first frame's header is not one of the frames.
        frames += name == b"fcTL" or (name == b"IDAT" and not frames)
        bodies[name] = chunk[8:-4]
    if frames > 1:
        several_images()

    def load() -> Raster:
        raster = read_by_opencv(data if bodies.keys() <= _PICTURE else b"".join(kept), height, width)
        if colours != _GRAY or b"tRNS" not in bodies:
            return raster
        # OpenCV overlooks a gray level that stands for transparent.
        level = int.from_bytes(bodies[b"tRNS"], "big") * (255 // (2**bits - 1) if bits < 8 else 1)
        return Raster(raster.pixels, unless_opaque((raster.pixels != level).astype(np.uint8), 1))

    return Opened(height, width, orientation.from_exif(bytes(bodies.get(b"eXIf", b""))), load)


def _chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Each one whole, with its length and checksum."""
    place = 8
    for _ in range(MAX_CHUNKS):
        length, name = _CHUNK.unpack_from(data, place) if place + 12 <= len(data) else (0, b"")
        if not name.isalpha():
            raise ValueError("the PNG stops before its end mark")
        yield name, data[place : (place := place + 12 + length)]
        if name == b"IEND":
            return
    raise FrameError(f"the PNG has over {MAX_CHUNKS:,} chunks, which is the limit; save it again")
