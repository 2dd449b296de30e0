"""Co-occurrence counts of pixels four apart."""

import numpy as np
from numpy.typing import NDArray

from edge.features.passes.near_pairs import count_pairs
from edge.frame import Image


def run(gray: Image) -> NDArray[np.uint32]:
    """[4, 64, 64]: as `near_pairs`, for the offsets (0, 4), (3, 3), (4, 0) and (3, -3)."""
    return count_pairs(gray, 4, 3)
