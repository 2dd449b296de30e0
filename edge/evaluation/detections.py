"""Scoring a detector on images with YOLO label files."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from edge.errors import EdgeError, FrameError
from edge.evaluation.boxes import overlaps
from edge.evaluation.datasets import TEST_FOLDERS
from edge.evaluation.verdicts import Labelled
from edge.imaging.files import find_images, read_image
from edge.inspector import Inspector
from edge.result import Detection
from edge.tasks import Task

RANKING_THRESHOLD = 0.01
"""mAP ranks every plausible box, whatever the line's threshold."""
Boxes = Sequence[Detection]


def yolo_images(dataset: Path) -> Path | None:
    """The folder of images to score, when the dataset has YOLO's images/ and labels/ side by side."""
    candidates = [
        *(dataset / split / "images" for split in TEST_FOLDERS),
        *(dataset / "images" / split for split in TEST_FOLDERS),
        dataset / "images",
        dataset,
    ]
    return next((folder for folder in candidates if folder.is_dir() and _label_path(folder) is not None), None)


def read_yolo_dataset(images: Path, task: Task) -> list[Labelled]:
    """An image with no label file, or an empty one, shows a good part."""
    labels_folder = _label_path(images)
    assert labels_folder is not None
    label_files = {
        path.relative_to(labels_folder).with_suffix(""): path for path in labels_folder.rglob("*.[tT][xX][tT]")
    }
    items = []
    for path in find_images([images]):
        label_file = label_files.get(path.relative_to(images).with_suffix(""))
        boxes = _read_boxes(label_file, task.labels) if label_file else ()
        defective = any(box.label not in task.good for box in boxes)
        items.append(Labelled(path, "defective" if defective else "good", defective, boxes))
    if not any(item.boxes for item in items):
        raise EdgeError(f"{labels_folder} has no boxes for the images in {images}; each needs a .txt of the same name")
    return items


def _label_path(images: Path) -> Path | None:
    images = images.absolute()
    root = next((folder for folder in (images, *images.parents[:1]) if folder.name == "images"), None)
    labels = root and root.with_name("labels") / images.relative_to(root)
    return labels if labels and labels.is_dir() else None


def _read_boxes(path: Path, labels: Sequence[str]) -> tuple[Detection, ...]:
    boxes = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        if not line.strip():
            continue
        try:
            index, x, y, width, height = map(float, line.split())
        except ValueError:
            raise EdgeError(f"{path}, line {number}: {line[:80]!r} is not 'class x y width height'") from None
        if index not in range(len(labels)):
            raise EdgeError(f"{path}, line {number}: class {index:g} is not one of the bundle's 0 to {len(labels) - 1}")
        if not all(-0.01 <= value <= 1.01 for value in (x, y, width, height)):
            raise EdgeError(f"{path}, line {number}: coordinates must be fractions of the image, from 0 to 1")
        boxes.append(Detection(labels[int(index)], 1, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)))
    return tuple(boxes)


def detect_all(
    inspector: Inspector, items: Iterable[Labelled], pixel_format: str | None = None
) -> list[tuple[Boxes, Boxes]]:
    """For each item, its true boxes and those found, in pixels. An image that gets `error` has none found."""
    pairs: list[tuple[Boxes, Boxes]] = []
    for item in items:
        try:
            image = read_image(item.path, pixel_format, gray=inspector.bundle.manifest.preprocess.channels == 1)
        except FrameError:
            pairs.append((item.boxes or (), ()))
            continue
        scale = np.tile(image.shape[1::-1], 2)
        truth = [Detection(box.label, 1, tuple((scale * box.box).tolist())) for box in item.boxes or ()]
        pairs.append((truth, inspector.inspect(image).detections))
    return pairs


def mean_average_precision(pairs: Iterable[tuple[Boxes, Boxes]], iou: float = 0.5) -> float:
    """COCO's definition: per label, precision averaged over 101 levels of recall; then the mean over labels."""
    wanted: Counter[str] = Counter()
    ranked: dict[str, list[tuple[float, bool]]] = defaultdict(list)
    for truth, found in pairs:
        wanted.update(box.label for box in truth)
        found = sorted(found, key=lambda box: -box.score)
        unclaimed = overlaps(found, truth)
        for box, row in zip(found, unclaimed, strict=True):
            hit = bool(row.max(initial=0) >= iou)
            if hit:
                unclaimed[:, row.argmax()] = 0
            ranked[box.label].append((box.score, hit))
    return math.fsum(_average_precision(ranked[label], count) for label, count in wanted.items()) / len(wanted)


def _average_precision(scored_hits: list[tuple[float, bool]], wanted: int) -> float:
    hits = np.cumsum([hit for _, hit in sorted(scored_hits, key=lambda pair: -pair[0])])
    precision = np.append(hits / np.arange(1, len(hits) + 1), 0)
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    return float(best_from_here[np.searchsorted(hits / wanted, np.linspace(0, 1, 101))].mean())
