"""Evaluates a bundle on a dataset folder, whichever layout it has."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from edge.evaluation import detections
from edge.evaluation.datasets import TEST_FOLDERS, class_folders, good_labels
from edge.evaluation.verdicts import Evaluation, inspect_all, labelled_by_folder, summarise
from edge.inspector import Inspector
from edge.tasks import Detect, Task


def evaluate_dataset(
    inspector: Inspector, dataset: Path, good: Sequence[str] = (), drift: bool = True, pixel_format: str | None = None
) -> Evaluation:
    task = inspector.task
    boxed_images = detections.yolo_images(dataset) if isinstance(task, Detect) else None
    if boxed_images:
        items = detections.read_yolo_dataset(boxed_images, task)
    else:
        classes = class_folders(dataset, TEST_FOLDERS)
        items = labelled_by_folder(classes, _good_folders(list(classes), task, good))
    evaluation = summarise(inspector, items, inspect_all(inspector, items, drift, pixel_format), pixel_format)
    if not boxed_images:
        return evaluation
    chosen = inspector.bundle, inspector.backend, inspector.precision
    with Inspector(*chosen, threshold=detections.RANKING_THRESHOLD) as ranking:
        pairs = detections.detect_all(ranking, items, pixel_format)
    return msgspec.structs.replace(evaluation, map50=detections.mean_average_precision(pairs))


def _good_folders(folders: Sequence[str], task: Task, named: Sequence[str]) -> Sequence[str]:
    if not named and (set(folders) <= set(task.labels)):
        return task.good
    return good_labels(folders, named, all_may_be_good=True)
