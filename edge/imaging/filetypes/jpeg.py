"""JPEG files, decoded strictly: libjpeg otherwise paints damaged blocks gray, and the part is judged on them."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import simplejpeg

from edge.errors import FrameError
from edge.frame import Image
from edge.imaging import orientation
from edge.imaging.filetypes.raster import Opened, Raster, unsupported

SIGNATURE = b"\xff\xd8\xff"
_SCAN, _END, _EXIF = 0xDA, 0xD9, 0xE1
_FRAME_HEADERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MARKER = re.compile(rb"\x00*\xff+([^\x00\xff])")
_START_OF_SCAN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e][\x01-\x04]")
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
# The zero after 0xFF is data.
_ZEROS_BEFORE_MARKER = re.compile(rb"(?:(?<=[^\x00\xff])|(?<=\xff\x00))\x00+(?=\xff[^\x00]|\Z)")
_MOST_SEGMENTS = 10_000
MAX_SCANS = 100
"""A scan of a few bytes can take a pass over the whole image. Encoders write about ten."""


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    exif: bytes
    one_scan: bool
    rarity: str
    """What few decoders support, if it has any of that."""


def read(data: bytes | memoryview, gray: bool) -> Opened:
    if not (header := read_header(data)):
        raise ValueError("the JPEG's markers lead to no picture")
    colours = "GRAY" if gray or header.channels == 1 else "BGR"
    turn = orientation.from_exif(header.exif)
    return Opened(header.height, header.width, turn, lambda: Raster(decode(data, header, colours)))


def read_header(data: bytes | memoryview) -> Header | None:
    """None unless the markers lead from the signature to a scan."""
    size, exif, progressive, rarity = None, b"", False, ""
    for marker, body in _segments(memoryview(data)) if data[:3] == SIGNATURE else ():
        if marker in _FRAME_HEADERS and len(body) >= 8:
            size = body[3] << 8 | body[4], body[5] << 8 | body[6], body[7]
            progressive, rarity = marker & 3 == 2, _rarity(marker, body)
        elif marker == _EXIF and not exif and bytes(body[2:8]) == b"Exif\0\0":
            exif = bytes(body[2:])
        elif marker == _SCAN:
            return size and Header(*size, exif, not progressive and bytes(body[2:3]) == bytes(size[2:]), rarity)
    return None


def _rarity(marker: int, body: memoryview) -> str:
    if body[2] != 8:
        return f"{body[2]} bits a channel"
    if marker not in (0xC0, 0xC1, 0xC2):
        return "lossless, hierarchical or arithmetic coding"
    return ""


def _count_scans(data: bytes | memoryview) -> int:
    """Up to one over the limit. It searches, because libjpeg may find scans where our markers lead to none."""
    return sum(1 for _ in itertools.islice(_START_OF_SCAN.finditer(data), MAX_SCANS + 1))


def decode(data: bytes | memoryview, header: Header, colours: str) -> Image:
    """`colours` is GRAY, BGR, RGB or CMYK. Raises ValueError for damage."""
    if not header.one_scan and _count_scans(data) > MAX_SCANS:
        raise FrameError(f"the JPEG image has over {MAX_SCANS} scans, which is the limit; save it again")
    try:
        return _decode(data, colours)
    except ValueError as error:
        # Some cameras pad with zeros. Dropping them, not overlooking the warning, still refuses a zeroed tail.
        # A whole scan can end in a zero byte or two.
        for zeros_kept in range(3):
            with contextlib.suppress(ValueError):
                return _decode(_without_padding(memoryview(data), zeros_kept), colours)
        if header.rarity or "subsampling" in str(error):
            unsupported("JPEG", header.rarity or "an unusual subsampling of its colours")
        raise


def _decode(data: bytes | memoryview, colours: str) -> Image:
    pixels: Image = simplejpeg.decode_jpeg(data, colours, strict=True)
    return pixels[..., 0] if colours == "GRAY" else pixels


def _segments(data: memoryview) -> Iterator[tuple[int | None, memoryview]]:
    """Each marker with its body, length included. A scan's coded data follows under the marker None."""
    place = 2
    for _ in range(_MOST_SEGMENTS):
        if not (found := _MARKER.match(data, place)):
            return
        marker, start = found[1][0], found.end()
        place = start if marker == _END else start + int.from_bytes(data[start : start + 2], "big")
        yield marker, data[start:place]
        if marker == _END:
            return
        if marker == _SCAN and (end := _END_OF_SCAN.search(data, place)):
            yield None, data[place : end.start()]
            place = end.start()


def _without_padding(data: memoryview, zeros_kept: int) -> bytes:
    pieces = [SIGNATURE[:2]]
    for marker, body in _segments(data):
        if marker is None:
            pieces.append(_ZEROS_BEFORE_MARKER.sub(lambda zeros: zeros[0][:zeros_kept], bytes(body).rstrip(b"\xff")))
        else:
            pieces.append(bytes((0xFF, marker)) + body)
    return b"".join(pieces)
