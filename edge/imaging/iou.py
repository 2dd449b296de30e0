"""How much two boxes coincide."""

import numpy as np
from numpy.typing import NDArray


def pairwise_iou(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    """Intersection over union, NxM from N and M rows of x1, y1, x2, y2. An empty box gives 0."""
    a, b = first.reshape(-1, 1, 4), second.reshape(1, -1, 4)
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(axis=-1)
    union = (a[..., 2:] - a[..., :2]).prod(axis=-1) + (b[..., 2:] - b[..., :2]).prod(axis=-1) - shared
    ratios: NDArray[np.float64] = shared / np.maximum(union, 1e-9)
    return ratios
