"""Spatial moments of the gray levels."""

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.frame import Image

_ORDER = ("m00", "m10", "m01", "m20", "m11", "m02", "m30", "m21", "m12", "m03")


def run(gray: Image) -> NDArray[np.float64]:
    """[10]: the sums of gray * x**p * y**q, for pq in 00, 10, 01, 20, 11, 02, 30, 21, 12, 03."""
    moments = cv2.moments(gray)
    return np.array([moments[name] for name in _ORDER])
