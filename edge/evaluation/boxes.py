"""Comparing boxes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge.imaging.iou import pairwise_iou
from edge.result import Detection


def overlaps(first: Sequence[Detection], second: Sequence[Detection]) -> NDArray[np.float64]:
    """Intersection over union of every pair, and 0 where their labels differ."""
    a, b = (np.array([found.box for found in side], np.float64) for side in (first, second))
    same = np.array([found.label for found in first], str)[:, None] == np.array([found.label for found in second], str)
    ratio: NDArray[np.float64] = same * pairwise_iou(a, b)
    return ratio


def in_pixels(boxes: Sequence[Detection], shape: Sequence[int]) -> list[Detection]:
    """From fractions of an image of this shape."""
    scale = np.tile(shape[1::-1], 2)
    return [Detection(box.label, box.score, tuple((scale * box.box).tolist())) for box in boxes]
