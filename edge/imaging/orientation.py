"""The eight ways in which EXIF and TIFF say that a picture is to be turned."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import PIL.TiffImagePlugin  # else the first file with EXIF waits for it
from numpy.typing import NDArray

UPRIGHT, _TAG = 1, 274
_TURNS: dict[int, Callable[[NDArray[Any]], NDArray[Any]]] = {
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: np.rot90(pixels, -1),
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: np.rot90,
}


def known(orientation: int) -> int:
    """Viewers ignore a number that means nothing."""
    return orientation if orientation in _TURNS else UPRIGHT


@functools.lru_cache(maxsize=4)
def from_exif(exif: bytes) -> int:
    if exif:
        with contextlib.suppress(Exception):  # viewers ignore EXIF that they cannot read
            tags = PIL.Image.Exif()
            tags.load(exif)
            return known(int(tags.get(_TAG, UPRIGHT)))
    return UPRIGHT


def swaps_sides(orientation: int) -> bool:
    return orientation >= 5


def upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    return pixels if orientation == UPRIGHT else np.ascontiguousarray(_TURNS[orientation](pixels))


def upright_box(box: tuple[float, float, float, float], orientation: int) -> tuple[float, float, float, float]:
    """For corners that are fractions of the stored picture."""
    x1, y1, x2, y2 = box
    if swaps_sides(orientation):
        x1, y1, x2, y2 = y1, x1, y2, x2
    if orientation in (2, 3, 6, 7):
        x1, x2 = 1 - x2, 1 - x1
    if orientation in (3, 4, 7, 8):
        y1, y2 = 1 - y2, 1 - y1
    return x1, y1, x2, y2
