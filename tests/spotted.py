"""A dataset that any classifier can learn in seconds."""

import cv2
import numpy as np


def draw(rng, spotted):
    image = cv2.resize(rng.uniform(110, 170, (4, 4)), (96, 64)) + rng.normal(0, 2, (64, 96))
    if spotted:
        cv2.circle(image, (int(rng.integers(12, 84)), int(rng.integers(12, 52))), 4, 30, cv2.FILLED)
    return np.dstack([image.astype(np.uint8)] * 3)


def write_classes(folder, seed, count):
    rng = np.random.default_rng(seed)
    for label in ("OK", "spot"):
        (folder / label).mkdir(parents=True)
        for index in range(count):
            cv2.imwrite(str(folder / label / f"{index}.png"), draw(rng, label == "spot"))
    return folder
