"""A TIFF's directories. Pillow's reader passes over a tag that is cut off, and the pixels would then be misread."""

import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Literal

from edge.errors import FrameError
from edge.imaging.filetypes.raster import several_images

MAX_PREVIEWS, MAX_PIECES = 32, 200_000
_TYPES = {1: "B", 3: "H", 4: "I", 5: "2I", 6: "b", 7: "B", 8: "h", 9: "i", 13: "I", 16: "Q", 17: "q", 18: "Q"}
_RATIONAL, _LONG, _REDUCED = 5, 4, 1
_MOST_TAGS = 4096


class Tag(IntEnum):
    SUBFILE_TYPE, WIDTH, HEIGHT, BITS, COMPRESSION, PHOTOMETRIC, FILL_ORDER = 254, 256, 257, 258, 259, 262, 266
    STRIP_OFFSETS, ORIENTATION, SAMPLES, ROWS_PER_STRIP, STRIP_BYTES, PLANAR = 273, 274, 277, 278, 279, 284
    T4_OPTIONS, T6_OPTIONS, PREDICTOR, PALETTE = 292, 293, 317, 320
    TILE_WIDTH, TILE_HEIGHT, TILE_OFFSETS, TILE_BYTES, SUBDIRECTORIES = 322, 323, 324, 325, 330
    INK_SET, EXTRA_SAMPLES, SAMPLE_FORMAT, JPEG_TABLES = 332, 338, 339, 347
    LUMA_WEIGHTS, SUBSAMPLING, BLACK_AND_WHITE, DEPTH = 529, 530, 532, 32997


class Directory:
    def __init__(self, data: memoryview, place: int) -> None:
        self.data, (self.order, self._pointer) = data, _dialect(data)
        counter = struct.Struct(self.order + ("Q" if self._pointer == "Q" else "H"))
        entry = struct.Struct(f"{self.order}HH{self._pointer}{struct.calcsize(self._pointer)}s")
        count = counter.unpack_from(data, place)[0] if 8 <= place <= len(data) - counter.size else 0
        start, end = place + counter.size, place + counter.size + count * entry.size
        if not 0 < count <= _MOST_TAGS or end + struct.calcsize(self._pointer) > len(data):
            raise ValueError("the TIFF's list of tags is missing")
        self._entries = {tag: rest for tag, *rest in reversed(list(entry.iter_unpack(data[start:end])))}
        self.following: int = struct.unpack_from(self.order + self._pointer, data, end)[0]

    def all(self, tag: Tag) -> tuple[int, ...]:
        """Empty for a tag that is absent. A fraction takes two numbers."""
        if tag not in self._entries:
            return ()
        kind, count, inline = self._entries[tag]
        if kind not in _TYPES:
            raise ValueError(f"the TIFF's tag {tag.value} holds no whole numbers")
        if count > MAX_PIECES:
            raise FrameError(f"the TIFF has over {MAX_PIECES:,} strips or tiles, which is the limit; save it again")
        values = struct.Struct(f"{self.order}{count * (2 if kind == _RATIONAL else 1)}{_TYPES[kind][-1]}")
        if values.size <= len(inline):
            return values.unpack_from(inline)
        (place,) = struct.unpack(self.order + self._pointer, inline)
        if place + values.size > len(self.data):
            raise ValueError(f"the TIFF's tag {tag.value} lies past the end of the file")
        return values.unpack_from(self.data, place)

    def fractions(self, tag: Tag) -> list[float]:
        numbers = self.all(tag)
        if not numbers or self._entries[tag][0] != _RATIONAL:
            return list(numbers)
        return [above / below for above, below in zip(numbers[::2], numbers[1::2], strict=True)]

    def one(self, tag: Tag, default: int = 0) -> int:
        return next(iter(self.all(tag)), default)


def main_directory(data: memoryview) -> Directory:
    """That of the picture itself, whether its previews come before or after it."""
    pages = list(_directories(data))
    whole = [page for page in pages if not page.one(Tag.SUBFILE_TYPE) & _REDUCED]
    if not whole and pages[0].all(Tag.SUBDIRECTORIES):
        raise FrameError("the TIFF's picture is only a preview, as in camera RAW; export the picture itself")
    if len(whole or pages) > 1:
        several_images()
    return (whole or pages)[0]


def written(tags: Mapping[Tag, Sequence[int]], pieces: Sequence[memoryview]) -> bytes:
    """A TIFF of these strips, for a library to decode."""
    places = list(itertools.accumulate(map(len, pieces), initial=8))
    tags = {**tags, Tag.STRIP_OFFSETS: places[:-1], Tag.STRIP_BYTES: [len(piece) for piece in pieces]}
    entries, lists = [], b""
    for tag, values in sorted(item for item in tags.items() if item[1]):
        value = places[-1] + len(lists) if values[1:] else values[0]
        entries.append(struct.pack("<HHII", tag, _LONG, len(values), value))
        lists += struct.pack(f"<{len(values)}I", *values)
    start, count = struct.pack("<4sI", b"II*\0", places[-1] + len(lists)), len(entries)
    return b"".join((start, *pieces, lists, struct.pack("<H", count), *entries, bytes(4)))


def _dialect(data: memoryview) -> tuple[Literal["<", ">"], str]:
    """The byte order and the type of an offset, as `struct` writes them. BigTIFF's are twice as long."""
    return "<" if bytes(data[:2]) == b"II" else ">", "Q" if b"+" in bytes(data[2:4]) else "I"


def _directories(data: memoryview) -> Iterator[Directory]:
    order, pointer = _dialect(data)
    place, seen = struct.unpack_from(order + pointer, data, struct.calcsize(pointer))[0], {0}
    for _ in range(MAX_PREVIEWS + 1):
        yield (directory := Directory(data, place))
        seen.add(place)
        if (place := directory.following) in seen:
            return
    several_images()
