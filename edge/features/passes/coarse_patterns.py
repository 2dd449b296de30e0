"""Local binary patterns of 4x4 blocks, in which sensor noise has mostly averaged out."""

import numpy as np
from numpy.typing import NDArray

from edge.features.passes import patterns
from edge.features.passes.pyramid import Level


def run(pyramid: list[Level]) -> NDArray[np.uint32]:
    """[256]: as `patterns`, for level 2."""
    return patterns.run(pyramid[2:])
