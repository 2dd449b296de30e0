"""The everyday changes of light and noise that a line sees. Bundles are validated under each."""

from collections.abc import Callable
from typing import cast

import cv2
import numpy as np

from edge.frame import Image

AS_SAVED = "as saved"
TOLERATED_RISE = 0.01
"""Of the escape rate under drift, over that of the images as saved."""

Drift = Callable[[Image, np.random.Generator], Image]


def _light(gain: float) -> Drift:
    return lambda image, rng: cast(Image, cv2.convertScaleAbs(image, alpha=gain))


def _noise(image: Image, rng: np.random.Generator) -> Image:
    return cast(Image, cv2.add(image, 2 * rng.standard_normal(image.shape, np.float32), dtype=cv2.CV_8U))


DRIFTS: dict[str, Drift] = {
    AS_SAVED: lambda image, rng: image,
    "light x0.9": _light(0.9),
    "light x1.1": _light(1.1),
    "noise sigma 2": _noise,
}


def quarter_turn(image: Image, rng: np.random.Generator) -> Image:
    return cast(Image, cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE))


def half_turn(image: Image, rng: np.random.Generator) -> Image:
    return cast(Image, cv2.rotate(image, cv2.ROTATE_180))
