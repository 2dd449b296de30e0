"""Random changes of pose, focus, light and noise, so that a model does not learn the rig instead of the defect."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import cv2
import numpy as np
import torch

from edge.frame import Image

_LEVELS = np.linspace(0, 1, 256)
_NOISE_POOL = 1 << 22


class Limits(NamedTuple):
    warped: float = 0.75
    """The share of images that are turned, scaled and shifted a little."""
    blur: float = 1.1
    gain: float = 0.33
    """Like `gamma`, the logarithm of the largest factor."""
    gamma: float = 0.25
    noise: float = 4
    motion: int = 0
    """The longest streak, in pixels, along the rows or the columns."""


USUAL_LIMITS = Limits()
WIDE_GAIN = Limits(gain=0.45)
"""Beyond what a bundle's ranges let in, since a model is least sure at the edge of what it has seen."""


def as_batch(images: Sequence[Image]) -> torch.Tensor:
    """NxCxHxW floats from 0 to 255."""
    return torch.from_numpy(np.stack([np.atleast_3d(image) for image in images])).permute(0, 3, 1, 2).float()


class Augmenter:
    """With `upright`, parts are never mirrored or turned far, for lines where orientation is part of the check."""

    def __init__(self, rng: np.random.Generator, upright: bool = False, limits: Limits = USUAL_LIMITS) -> None:
        self._rng, self._upright, self._limits = rng, upright, limits
        self._noise = np.empty(0, np.float32)

    def __call__(self, image: Image) -> Image:
        return self.expose(self.move(image))

    def expose(self, image: Image) -> Image:
        """Everything but the pose."""
        return self.add_noise(self.relight(self.defocus(image)))

    def move(self, image: Image) -> Image:
        rng = self._rng
        if not self._upright:
            square = image.shape[0] == image.shape[1]
            image = cast(Image, cv2.transpose(image)) if square and rng.random() < 0.5 else image
            flip = int(rng.integers(-1, 3))
            image = image if flip == 2 else cast(Image, cv2.flip(image, flip))
        if rng.random() < 1 - self._limits.warped:
            return image
        # Kept small: a defect pushed out of the frame would teach the model that a good part is bad.
        height, width = image.shape[:2]
        pose = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-12, 12), rng.uniform(0.92, 1.04))
        pose[:, 2] = pose[:, 2] + rng.uniform(-0.025, 0.025, 2) * (width, height)
        return cast(Image, cv2.warpAffine(image, pose, (width, height), borderMode=cv2.BORDER_REPLICATE))

    def defocus(self, image: Image) -> Image:
        if self._rng.random() < 0.7:
            return image
        if self._limits.motion and self._rng.random() < 0.4:
            streak = int(self._rng.integers(2, self._limits.motion + 1))
            return cast(Image, cv2.blur(image, (streak, 1) if self._rng.random() < 0.5 else (1, streak)))
        side = 2 * math.ceil(1.8 * self._limits.blur) + 1
        return cast(Image, cv2.GaussianBlur(image, (side, side), self._rng.uniform(0.3, self._limits.blur)))

    def relight(self, image: Image) -> Image:
        gain, gamma = np.exp(self._rng.uniform(-1, 1, 2) * (self._limits.gain, self._limits.gamma))
        curve = 255 * gain * _LEVELS**gamma + self._rng.uniform(-10, 10)
        return cast(Image, cv2.LUT(image, curve.clip(0, 255).round().astype(np.uint8)))

    def add_noise(self, image: Image) -> Image:
        if self._rng.random() < 0.4:
            return image
        # Drawing fresh noise would take longer than the training step.
        if len(self._noise) < 2 * image.size:
            self._noise = self._rng.standard_normal(max(_NOISE_POOL, 2 * image.size), np.float32)
        start = self._rng.integers(len(self._noise) - image.size)
        noise = self._noise[start : start + image.size].reshape(image.shape)
        sigma = self._rng.uniform(0, self._limits.noise)
        return cast(Image, cv2.addWeighted(image, 1, noise, sigma, 0, dtype=cv2.CV_8U))
