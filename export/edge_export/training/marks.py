"""A warm-up that teaches a stem to find small painted marks.

Under global max pooling a part's own edges win every feature, so a small defect gets no gradient and training can
stall for good. A stem that already answers to spots and lines does not.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from edge.frame import Image
from edge_export.models.compact import STRIDE, PixelStem
from edge_export.training.augment import Augmenter, as_batch
from edge_export.training.fit import Optimisation

_BATCH = 16
_SHARPENING = 4


def warm_up(
    network: PixelStem,
    pictures: Sequence[Image],
    augment: Augmenter,
    steps: int,
    rng: np.random.Generator,
) -> None:
    def loss_of_step(step: int) -> torch.Tensor:
        chosen = rng.integers(len(pictures), size=_BATCH)
        marked, centres = zip(*(_paint(augment.move(pictures[index]), rng) for index in chosen), strict=True)
        heat = optimisation.apply(network.feature_map, as_batch([augment.expose(image) for image in marked])).mean(1)
        columns, rows = np.minimum(np.rint(np.array(centres) / STRIDE), np.subtract(heat.shape[:0:-1], 1)).T
        cells = torch.from_numpy(rows * heat.shape[2] + columns).long().to(heat.device)
        return torch.nn.functional.cross_entropy(_SHARPENING * heat.flatten(1), cells)

    optimisation = Optimisation(network)
    optimisation.run("Warming up", steps, loss_of_step)


def _paint(image: Image, rng: np.random.Generator) -> tuple[Image, NDArray[np.float64]]:
    image = image.copy()
    centre = rng.uniform(0.06, 0.94, 2) * image.shape[1::-1]
    x, y = map(int, centre)
    under = np.atleast_1d(image[y, x]).astype(float)
    # Mostly toward the side that has room: dark marks on light ground.
    colour = (under + rng.uniform(30, 110) * (-1 if rng.uniform(0, 255) < under.mean() else 1)).tolist()
    if rng.random() < 0.5:
        reach = rng.normal(0, 6, 2)
        points = np.array([centre - reach, centre, centre + reach + rng.normal(0, 2, 2)], np.int32)
        cv2.polylines(image, [points], False, colour, int(rng.integers(1, 3)), cv2.LINE_AA)
    else:
        cv2.ellipse(image, (x, y), rng.integers(2, 9, 2).tolist(), rng.uniform(0, 180), 0, 360, colour, -1, cv2.LINE_AA)
    return image, centre
