"""What no line means to send, refused even by a bundle that knows nothing of its scene."""

import math

import cv2
import numpy as np

from edge.errors import FrameError
from edge.screening.sight import Sight

_REMEDY = "; if the line's frames are like this, run edge teach"
_MOST_ENLARGEMENT, _THUMBNAIL_ENLARGEMENT, _THUMBNAIL_SIDE = 3.5, 1.5, 160
_DARKEST_PEAK, _PALEST_SHADOW, _MOST_GLARE = 40, 160, 0.3
_LEAST_CORRELATION, _BLOCKS, _CHANCE_SHADING = 0.05, 8, 3.0


def check_size(sight: Sight) -> None:
    source, enlargement = sight.placement.source, sight.enlargement
    is_small = max(source.width, source.height) <= _THUMBNAIL_SIDE
    if enlargement > (_THUMBNAIL_ENLARGEMENT if is_small else _MOST_ENLARGEMENT):
        raise too_small(sight)


def too_small(sight: Sight) -> FrameError:
    source, target = sight.placement
    return FrameError(
        f"{source.width}x{source.height} pixels are too few to fill the model's {target.width}x{target.height}, "
        f"as in a thumbnail or a preview{_REMEDY}",
        "out_of_range",
    )


def check_content(sight: Sight) -> None:
    """For a bundle with no ranges either."""
    strip = sight.strip
    darkest, brightest, _, _ = cv2.minMaxLoc(strip)
    if brightest < _DARKEST_PEAK:
        raise FrameError(f"the frame is dark: its brightest spot is {brightest:.0f} of 255{_REMEDY}", "blank_frame")
    if darkest > _PALEST_SHADOW and (glare := (strip == 255).mean()) > _MOST_GLARE:
        raise FrameError(f"the frame is overexposed: {glare:.0%} of it is pure white{_REMEDY}", "blank_frame")
    if _is_noise(sight):
        raise FrameError(f"the frame shows only noise, or an empty belt{_REMEDY}", "blank_frame")


def _is_noise(sight: Sight) -> bool:
    """A surface, however grainy, has nearby rows that are alike, or shading that noise would average out."""
    strip, apart = sight.strip, min(sight.blended_rows, len(sight.strip) - 1)
    upper, variance = strip[:-apart], cv2.meanStdDev(strip)[1].item() ** 2
    unshared = cv2.norm(upper, strip[apart:], cv2.NORM_L2SQR) / (2 * upper.size)
    if abs(variance - unshared) > variance * (_LEAST_CORRELATION + 3 * apart / math.sqrt(upper.size)):
        return False
    blocks = cv2.resize(strip.astype(np.float32), (_BLOCKS, _BLOCKS), interpolation=cv2.INTER_AREA)
    return bool(blocks.var() * strip.size / blocks.size < variance * _CHANCE_SHADING * max(1, sight.enlargement) ** 2)
