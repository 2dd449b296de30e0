"""Real images, as a camera of some size would deliver them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np

from edge.frame import Image
from edge.imaging.files import read_image


class Scene(NamedTuple):
    folder: str
    """Of the data, or PARTS."""
    width: int
    height: int
    colour: bool

    def __str__(self) -> str:
        pixels = self.width * self.height
        size = f"{self.width}x{self.height}" + (f" ({pixels / 1e6:.0f} MP)" if pixels > 1.5e6 else "")
        return f"{size} {'colour' if self.colour else 'mono'}"

    @property
    def key(self) -> str:
        return f"{self.folder.partition('/')[0]}-{self.width}x{self.height}-{'colour' if self.colour else 'mono'}"

    def sized(self, width: int, height: int, colour: bool | None = None) -> "Scene":
        return Scene(self.folder, width, height, self.colour if colour is None else colour)

    def frame(self, file: Path) -> Image:
        image = cv2.resize(read_image(file, gray=not self.colour), (self.width, self.height))
        return cast(Image, cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if self.colour and image.ndim == 2 else image)


PARTS = Scene("parts", 512, 512, colour=False)
"""What the classifier judges, and was not trained on: castings or, without data, drawn washers."""
CASTINGS = Scene("casting", 512, 512, colour=False)
PHOTOS = Scene("coco128/images", 512, 512, colour=True)
WIDE_PHOTOS = PHOTOS.sized(1920, 1080)
TEXTURES = Scene("dagm/Class1/Test", 512, 512, colour=False)

ONE_BAD_IN = 20
"""On a line that is 95% good."""
SIZES = (200, 200), (640, 480), (8192, 512), (2448, 2048), (5472, 3648)


def mosaic(frames: Sequence[Image], side: int, first: int = 0) -> Image:
    """So many frames across and down, in rotation."""
    cells = [frames[(first + cell) % len(frames)] for cell in range(side * side)]
    return np.vstack([np.hstack(cells[row * side : (row + 1) * side]) for row in range(side)])
