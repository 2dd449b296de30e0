"""`edge-train classifier`: from a folder per class to a validated bundle."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from edge.evaluation.verdicts import Evaluation, inspect_all, summarise
from edge.imaging.files import read_image
from edge.imaging.preprocess import Preprocess
from edge.inspector import Inspector
from edge.tasks import Classify
from edge_export.checkpoints.trained import Trained
from edge_export.convert.bundling import make_bundle
from edge_export.convert.destination import check_destination
from edge_export.convert.samples import MOST_SAMPLES, read_images, spread, validated_ranges
from edge_export.models.compact import STRIDE
from edge_export.training.augment import Augmenter, as_batch
from edge_export.training.dataset import Dataset
from edge_export.training.fit import BATCH, fit
from edge_export.training.marks import warm_up

VALIDATION_SHARE = 0.15
_EPOCHS, _LEAST_STEPS, _MOST_STEPS = 300, 1500, 7000
_WARM_UP_STEPS = 400
_SURVEYED_IMAGES, _RANGE_IMAGES = 32, 1000


@dataclass(frozen=True)
class Settings:
    model: str = "compact"
    good: Sequence[str] = ()
    seed: int = 0
    steps: int | None = None
    size: int = 256
    """The input has about size x size pixels, in the shape of the frames."""
    channels: Literal[1, 3] | None = None
    upright: bool = False
    threshold: float = 0.5
    pixel_format: str | None = None


def checkpoint_path(bundle: Path) -> Path:
    """Beside the bundle, which must hold no pickle."""
    bundle = bundle.resolve()
    return bundle.with_name(f"{bundle.name}.pt")


def train_classifier(
    folder: Path, destination: Path, settings: Settings, say: Callable[[str], None] = print
) -> Evaluation:
    """Returns the finished bundle's figures on the validation images, which training never sees or selects on."""
    check_destination(destination)
    rng = np.random.default_rng(settings.seed)
    torch.manual_seed(settings.seed)
    training, validation = Dataset.read(folder, settings.good).split(VALIDATION_SHARE, rng)
    spec = _choose_input(training.paths, settings)
    say(
        f"Classes {', '.join(map(repr, training.labels))}; good: {', '.join(map(repr, training.good))}. "
        f"{len(training.items)} images for training and {len(validation.items)} for validation, "
        f"at {spec.width}x{spec.height} {'gray' if spec.channels == 1 else 'colour'}."
    )
    # The validation images too, so that an unreadable one stops the run now and not after training.
    pictures = [
        spec.apply(image) for image in read_images(training.paths + validation.paths, spec, settings.pixel_format)
    ]
    del pictures[len(training.items) :]
    steps = settings.steps or int(np.clip(_EPOCHS * len(training.items) // BATCH, _LEAST_STEPS, _MOST_STEPS))
    trained = Trained(
        model=settings.model,
        task=Classify(labels=training.labels, good=training.good, threshold=settings.threshold, scores="lengths"),
        preprocess=spec,
        ranges=validated_ranges(read_images(spread(training.paths, _RANGE_IMAGES), spec, settings.pixel_format), spec),
        origin={"training_images": str(len(training.items)), "steps": str(steps), "seed": str(settings.seed)},
    )
    network = trained.network()
    augment = Augmenter(rng, settings.upright)
    warm_up(network, pictures, augment, min(steps, _WARM_UP_STEPS), rng)
    fit(network, lambda chosen: as_batch([augment(pictures[index]) for index in chosen]), training.targets, steps, rng)
    trained.save(network, checkpoint_path(destination))
    say(f"Kept the checkpoint in {checkpoint_path(destination)}")

    checked = spread(validation.paths, MOST_SAMPLES)
    checked += spread(training.paths, MOST_SAMPLES - len(checked))
    bundle = make_bundle(trained.source(network), destination, checked, pixel_format=settings.pixel_format, say=say)
    with Inspector(bundle) as inspector:
        results = inspect_all(inspector, validation.items, drift=True, pixel_format=settings.pixel_format)
        return summarise(inspector, validation.items, results)


def _choose_input(paths: Sequence[Path], settings: Settings) -> Preprocess:
    aspects, areas, coloured = [], [], False
    for path in spread(paths, _SURVEYED_IMAGES):
        image = read_image(path, settings.pixel_format)
        aspects.append(image.shape[1] / image.shape[0])
        areas.append(image.shape[1] * image.shape[0])
        # Gray cameras' images are often saved with three equal channels.
        coloured = coloured or (image.ndim == 3 and bool(np.abs(np.diff(image.astype(np.int16))).max() > 4))
    side, stretch = min(settings.size, math.sqrt(statistics.median(areas))), math.sqrt(statistics.median(aspects))
    width, height = (STRIDE * max(1, round(length / STRIDE)) for length in (side * stretch, side / stretch))
    return Preprocess(width, height, settings.channels or (3 if coloured else 1), "stretch", "area")
