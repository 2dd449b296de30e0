"""TIFF files: from samples to colours."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.imaging import orientation
from edge.imaging.filetypes.raster import Opened, Raster, painted, unless_opaque, unsupported, widened
from edge.imaging.filetypes.tiff_samples import FAX, YCBCR, Samples
from edge.imaging.filetypes.tiff_tags import Directory, Tag, main_directory

_WHITE_IS_ZERO, _GRAY, _RGB, _PALETTE, _CMYK = 0, 1, 2, 3, 5
_CHANNELS = {_WHITE_IS_ZERO: 1, _GRAY: 1, _RGB: 3, _PALETTE: 1, _CMYK: 4, YCBCR: 3}
_UNSUPPORTED = {32803: "a camera RAW mosaic", 34892: "camera RAW colours", 4: "only a transparency mask"}
_UNSUPPORTED |= dict.fromkeys((8, 9, 10), "Lab colours") | dict.fromkeys((32844, 32845), "LogLuv colours")
_ALPHAS = 1, 2
_LUMA_WEIGHTS, _FULL_RANGE = (0.299, 0.587, 0.114), (0, 255, 128, 255, 128, 255)


def read(data: bytes | memoryview) -> Opened:
    tags = main_directory(memoryview(data))
    samples = Samples(tags)
    usual = _RGB if samples.count >= 3 else _WHITE_IS_ZERO if samples.compression in FAX else _GRAY
    colours = tags.one(Tag.PHOTOMETRIC, usual)
    if colours == YCBCR and samples.count == 1:
        colours = _GRAY
    if colours not in _CHANNELS:
        unsupported("TIFF", _UNSUPPORTED.get(colours, f"photometric interpretation {colours}"))
    if colours == _CMYK and (tags.one(Tag.INK_SET, 1) != 1 or samples.count < 4):
        unsupported("TIFF", "inks other than CMYK")
    if samples.count < _CHANNELS[colours]:
        raise ValueError("the TIFF has too few channels for its colours")
    turn = orientation.known(tags.one(Tag.ORIENTATION))
    return Opened(samples.height, samples.width, turn, lambda: _load(tags, samples, colours))


def _load(tags: Directory, samples: Samples, colours: int) -> Raster:
    values, bits, channels = samples.read(), samples.bits, _CHANNELS[colours]
    if colours == YCBCR and not samples.is_jpeg:
        return Raster(_from_ycbcr(tags, values))
    # OpenCV writes its alpha channel without saying what it is.
    meanings = tags.all(Tag.EXTRA_SAMPLES) or _ALPHAS[:1] * (samples.count == channels + 1)
    extras = dict(enumerate(np.moveaxis(values[..., channels:], 2, 0)))
    alpha = next((extras.pop(place) for place in extras if set(meanings[place : place + 1]) & set(_ALPHAS)), None)
    if channels == 1 and any(extra.min() != extra.max() for extra in extras.values()):
        unsupported("TIFF", f"{samples.count} gray channels")  # a defect might show in any of them
    if alpha is not None:
        alpha = unless_opaque(alpha, 1 if values.dtype.kind == "f" else (1 << bits - (values.dtype.kind == "i")) - 1)
    if colours in (_PALETTE, _CMYK) and (values.dtype.kind != "u" or bits > 16):
        unsupported("TIFF", f"a palette or CMYK colours in {values.dtype} values")
    if colours == _PALETTE:
        return Raster(painted(np.ascontiguousarray(values[..., 0]), _palette(tags, bits)), alpha)
    if bits < 8:
        values, bits = widened(values, bits), 8
    if colours == _CMYK:
        light = np.uint32((1 << bits) - 1) - values[..., :4].astype(np.uint32)
        return Raster((light[..., 2::-1] * light[..., 3:] // ((1 << bits) - 1)).astype(values.dtype), alpha, bits)
    pixels = np.ascontiguousarray(values[..., 0]) if channels == 1 else _as_bgr(values)
    return Raster(pixels, alpha, bits if bits % 8 else None, white_is_zero=colours == _WHITE_IS_ZERO)


def _as_bgr(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype in (np.uint8, np.uint16) and values.shape[2] <= 4:  # many times faster
        return cv2.cvtColor(values, cv2.COLOR_RGB2BGR)
    return np.ascontiguousarray(values[..., 2::-1])


def _palette(tags: Directory, bits: int) -> NDArray[np.uint8]:
    entries = np.array(tags.all(Tag.PALETTE))
    if len(entries) != 3 << bits or not entries.any():
        raise ValueError("the TIFF's palette is missing")
    # They should have 16 bits, but some programs write 8.
    return (entries >> 8 if entries.max() > 255 else entries).astype(np.uint8).reshape(3, -1)[::-1].T


def _from_ycbcr(tags: Directory, values: NDArray[np.uint8]) -> NDArray[np.uint8]:
    red, green, blue = tags.fractions(Tag.LUMA_WEIGHTS) or _LUMA_WEIGHTS
    zero, full = np.reshape(tags.fractions(Tag.BLACK_AND_WHITE) or _FULL_RANGE, (3, 2)).T
    if not (full - zero).all():
        raise ValueError("the TIFF's black is its white")
    to_blue, to_red = np.array([1, 2 - 2 * blue, 0]), np.array([1, 0, 2 - 2 * red])
    to_green = ([1, 0, 0] - red * to_red - blue * to_blue) / green
    mixing = np.array([to_blue, to_green, to_red]) * (255, 127, 127) / (full - zero)
    return np.asarray(cv2.transform(values, np.column_stack([mixing, -mixing @ zero])))
