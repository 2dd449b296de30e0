"""Whether a tiled frame with no taught scene may be judged. One tile cannot tell: background looks blank."""

from collections.abc import Sequence

import cv2

from edge.errors import FrameError
from edge.frame import Image, Region
from edge.result import Result

_PLAIN_CONTRAST = 8.0


def screen_tiles(image: Image, refused: Sequence[tuple[Region, Result]], accepted: int) -> None:
    """A changed rig changes every tile, so at least half of those that show something must be in range."""
    showing = [result for tile, result in refused if cv2.meanStdDev(tile.of(image))[1].max() >= _PLAIN_CONTRAST]
    if accepted and accepted >= len(showing):
        return
    example = showing[0] if showing else refused[0][1]
    raise FrameError(
        f"only {accepted} of {accepted + len(refused)} tiles are like the bundle's images; in one, {example.message}",
        "blank_frame" if example.reason == "blank_frame" else "out_of_range",
    )
