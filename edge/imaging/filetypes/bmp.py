"""BMP files. OpenCV misreads some headers and bit fields, and Pillow lacks others."""

import io
import struct
from typing import Any

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from edge.imaging.filetypes.raster import (
    Opened,
    Raster,
    painted,
    read_by_opencv,
    unless_opaque,
    unpack_bits,
    unsupported,
    widened,
)
from edge.imaging.orientation import UPRIGHT

_FILE_HEADER, _OLDEST, _USUAL = 14, 12, 40
_WINDOWS_HEADERS = (_USUAL, 52, 56, 108, 124)
_PLAIN, _RLE8, _RLE4, _FIELDS, _ALPHA_FIELDS = 0, 1, 2, 3, 6
_UNSUPPORTED = {4: "JPEG compression", 5: "PNG compression"} | dict.fromkeys((11, 12, 13), "CMYK colours")
_UNSUPPORTED_OF_OS2 = {3: "Huffman compression", 4: "RLE24 compression"}
_USUAL_FIELDS = {16: (0x7C00, 0x3E0, 0x1F, 0), 32: (0xFF0000, 0xFF00, 0xFF, 0)}
_GRAYS = np.repeat(np.arange(256, dtype=np.uint8), 4).tobytes()


def read(data: bytes | memoryview) -> Opened:
    start, size = struct.unpack_from("<II", data, 10)
    # OS/2 may leave out the fields after the depth.
    header = bytes(data[_FILE_HEADER : _FILE_HEADER + size]).ljust(_USUAL, b"\0")
    width, height, _, bits = struct.unpack_from("<HHHH" if size == _OLDEST else "<iiHH", header, 4)
    compression, length, colours = struct.unpack_from("<II8xI", header, 16)
    if not _FILE_HEADER + size <= start < len(data) or width < 0:
        raise ValueError("the BMP's header leads to no pixels")
    if feature := (_UNSUPPORTED if size in _WINDOWS_HEADERS else _UNSUPPORTED_OF_OS2).get(compression):
        unsupported("BMP", feature)
    if bits not in (1, 2, 4, 8, 16, 24, 32):
        unsupported("BMP", f"{bits} bits a pixel")
    if compression not in {4: (_PLAIN, _RLE4), 8: (_PLAIN, _RLE8)}.get(bits, (_PLAIN, _FIELDS, _ALPHA_FIELDS)):
        unsupported("BMP", f"compression {compression} at {bits} bits a pixel")
    body = memoryview(data)[start:]

    def load() -> Raster:
        if bits == 24:
            return Raster(_rows(body, width, height, bits).reshape(-1, width, 3))
        if bits > 8:
            count = 4 if size >= 56 or compression == _ALPHA_FIELDS else 3
            fields = (*struct.unpack_from(f"<{count}I", data, _FILE_HEADER + _USUAL), 0) if compression else ()
            return _from_fields(_rows(body, width, height, bits).view(f"<u{bits // 8}"), fields or _USUAL_FIELDS[bits])
        entry = 3 if size == _OLDEST else 4
        if not (count := min(colours or 256, 1 << bits, (start - _FILE_HEADER - size) // entry)):
            unsupported("BMP", f"{bits} bits a pixel and no palette")
        palette = np.frombuffer(data, np.uint8, count * entry, _FILE_HEADER + size).reshape(count, entry)[:, :3]
        if compression in (_RLE4, _RLE8):
            return Raster(painted(_expanded(body[: length or None], width, height, bits, compression), palette))
        rows = _rows(body, width, height, bits)
        return Raster(painted(rows if bits == 8 else unpack_bits(rows, bits, width), palette))

    return Opened(abs(height), width, UPRIGHT, load)


def _rows(body: memoryview, width: int, height: int, bits: int) -> NDArray[np.uint8]:
    """A copy, top row first and without padding. A negative height means that they are stored so."""
    stride = (width * bits + 31) // 32 * 4
    if len(body) < stride * abs(height):
        raise ValueError(f"the BMP has {len(body) // stride} of its {abs(height)} rows")
    rows = np.frombuffer(body, np.uint8, stride * abs(height)).reshape(-1, stride)
    return rows[:: -1 if height > 0 else 1, : (width * bits + 7) // 8].copy()


def _from_fields(words: NDArray[Any], fields: tuple[int, ...]) -> Raster:
    red, green, blue, opacity = fields[:4]
    if red == green == blue == 0xFFFF:
        return Raster(words.astype(np.uint16))
    if words.itemsize == 4 and fields[:3] == _USUAL_FIELDS[32][:3]:
        pixels = cv2.cvtColor(words.view(np.uint8).reshape(*words.shape, 4), cv2.COLOR_BGRA2BGR)
    else:
        pixels = np.dstack([_field(words, field) for field in (blue, green, red)])
    alpha = _field(words, opacity) if opacity else None
    # Many programs declare an alpha channel and leave it at zero.
    return Raster(pixels, unless_opaque(alpha, 255) if alpha is not None and alpha.any() else None)


def _field(words: NDArray[Any], field: int) -> NDArray[np.uint8]:
    """Its top eight bits."""
    top, bits = field.bit_length(), field.bit_count()
    if not field or field != (1 << top) - (1 << top - bits) or top > 8 * words.itemsize:
        unsupported("BMP", f"the bit field {field:#x}")
    bits = min(bits, 8)
    values = (words >> top - bits).astype(np.uint8)
    return values if bits == 8 else widened(values & (1 << bits) - 1, bits)


def _expanded(runs: memoryview, width: int, height: int, bits: int, compression: int) -> NDArray[np.uint8]:
    """The palette's indices. Under a plain header with a gray palette, the libraries give those."""
    if not bytes(runs).rstrip(b"\0").endswith(b"\0\1"):
        raise ValueError("the BMP stops before its end mark")
    start = _FILE_HEADER + _USUAL + (4 << bits)
    header = struct.pack("<2s8xIIiiHHII16x", b"BM", start, _USUAL, width, height, 1, bits, compression, len(runs))
    plain = b"".join((header, _GRAYS[: 4 << bits], runs))
    if compression == _RLE8:
        return read_by_opencv(plain, abs(height), width).pixels
    with PIL.Image.open(io.BytesIO(plain), formats=["BMP"]) as picture:  # OpenCV fails on some sound RLE4
        return np.array(picture)
