"""What the user asked edge-train for, and the model input that follows from it."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from edge.errors import EdgeError
from edge.imaging.preprocess import Preprocess
from edge_export.models import cnn3d
from edge_export.models.catalogue import RESNET_WEIGHTS, Design
from edge_export.models.compact import STRIDE
from edge_export.training.dataset import Survey

_SIZE, _RESNET_SIZE, _PCA_SIZE = 256, 224, 64
_LARGEST_SIDE = 8192


@dataclass(frozen=True)
class Settings:
    """Each field is the option of that name. None leaves it to the model and the dataset."""

    design: Design = Design()  # noqa: RUF009  # a tuple, so safe to share
    good: Sequence[str] = ()
    seed: int = 0
    steps: int | None = None
    size: int | None = None
    """The convolutions or the PCA see about size x size pixels, in the shape of the frames."""
    channels: Literal[1, 3] | None = None
    descriptors: str | Sequence[str] = "stable"
    weights: str = RESNET_WEIGHTS
    upright: bool = False
    threshold: float | None = None
    escape_rate: float | None = None
    pixel_format: str | None = None


def choose_input(survey: Survey, settings: Settings) -> tuple[Preprocess, int]:
    """The bundle's preprocessing, and the pooling from there to the size that the convolutions see."""
    design, sizes = settings.design, survey.sizes
    if design.model == "cnn3d":
        return Preprocess(cnn3d.SIDE, cnn3d.SIDE, 1, "stretch", "area"), 1
    channels = (settings.channels or (3 if survey.coloured else 1)) if design.has_pixels else 1
    wanted = settings.size or (
        _PCA_SIZE if design.input == "pca" else _RESNET_SIZE if design.model == "resnet50" else _SIZE
    )
    side = math.sqrt(statistics.median(width * height for width, height in sizes))
    if design.has_descriptors:
        # Descriptors change with scale, so any other frame is first brought to the usual size.
        width, height = statistics.mode(sizes)
        if max(width, height) > _LARGEST_SIDE:
            raise EdgeError(f"the frames are {width}x{height}; a bundle takes sides up to {_LARGEST_SIDE}")
        pooling = max(1, min(round(side / wanted), min(width, height) // STRIDE))
        return Preprocess(width, height, channels, "stretch", "pyramid"), pooling
    side, stretch = min(wanted, side), math.sqrt(statistics.median(width / height for width, height in sizes))
    width, height = (STRIDE * max(1, round(length / STRIDE)) for length in (side * stretch, side / stretch))
    if max(width, height) > _LARGEST_SIDE:
        raise EdgeError(
            f"the input would be {width}x{height}; a bundle takes sides up to {_LARGEST_SIDE}, so lower --imgsz"
        )
    # On a large frame, area averaging would take many times as long as a capsule network.
    return Preprocess(width, height, channels, "stretch", "pyramid" if design.gives_lengths else "area"), 1
