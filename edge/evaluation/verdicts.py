"""Runs labelled images through an Inspector and counts right and wrong verdicts."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from edge.errors import FrameError
from edge.imaging.drift import DRIFTS, quarter_turn
from edge.imaging.files import read_image
from edge.inspector import Inspector
from edge.result import Detection, Result

AS_SAVED = "as saved"


class Labelled(NamedTuple):
    path: Path
    label: str
    defective: bool
    boxes: tuple[Detection, ...] | None = None
    """The true boxes as fractions of the frame's width and height, where the dataset has them."""


class Figures(msgspec.Struct, frozen=True):
    """Defective is positive. An `error` is never right, and never an escape. A ratio of nothing is None."""

    images: int
    accuracy: float | None
    precision: float | None
    recall: float | None
    specificity: float | None
    f1: float | None
    escapes: int
    """Defective parts that passed."""
    false_rejects: int
    """Good parts that failed."""
    errors: int


class Mistake(msgspec.Struct, frozen=True):
    source: str
    label: str
    verdict: str
    score: float | None
    message: str | None


class Evaluation(msgspec.Struct, frozen=True):
    bundle: str
    backend: str
    precision: str
    threshold: float
    figures: Figures
    drift: dict[str, Figures]
    confusion: dict[str, dict[str, int]]
    """For each true label, how many images got each label, or each verdict where there is no label."""
    seconds_per_image: float | None
    mistakes: list[Mistake]
    map50: float | None = None


def labelled_by_folder(classes: Mapping[str, Sequence[Path]], good: Sequence[str]) -> list[Labelled]:
    return [Labelled(path, label, label not in good) for label, paths in classes.items() for path in paths]


def inspect_all(
    inspector: Inspector, items: Sequence[Labelled], drift: bool, pixel_format: str | None = None
) -> dict[str, list[Result]]:
    """For each condition, the result of every item."""
    conditions = DRIFTS | {"quarter turn": quarter_turn} if drift else {AS_SAVED: DRIFTS[AS_SAVED]}
    rng = np.random.default_rng(0)
    results: dict[str, list[Result]] = {name: [] for name in conditions}
    for item in items:
        try:
            image = read_image(item.path, pixel_format, gray=inspector.bundle.manifest.preprocess.channels == 1)
        except FrameError:
            image = None
        for name, change in conditions.items():
            if image is None:
                results[name].append(inspector.inspect_file(item.path, pixel_format))
            else:
                results[name].append(inspector.inspect(change(image, rng)))
    return results


def figures_of(items: Sequence[Labelled], results: Sequence[Result]) -> Figures:
    counts = Counter((item.defective, result.verdict) for item, result in zip(items, results, strict=True))
    caught, passed, false_rejects = counts[True, "fail"], counts[False, "pass"], counts[False, "fail"]
    defective = sum(item.defective for item in items)
    return Figures(
        images=len(items),
        accuracy=_ratio(caught + passed, len(items)),
        precision=_ratio(caught, caught + false_rejects),
        recall=_ratio(caught, defective),
        specificity=_ratio(passed, len(items) - defective),
        f1=_ratio(2 * caught, caught + false_rejects + defective),
        escapes=counts[True, "pass"],
        false_rejects=false_rejects,
        errors=counts[True, "error"] + counts[False, "error"],
    )


def summarise(inspector: Inspector, items: Sequence[Labelled], results: Mapping[str, Sequence[Result]]) -> Evaluation:
    pairs = list(zip(items, results[AS_SAVED], strict=True))
    confusion: dict[str, Counter[str]] = {}
    for item, result in pairs:
        confusion.setdefault(item.label, Counter())[result.label or f"({result.verdict})"] += 1
    times = [result.timings_ms["total"] / 1000 for _, result in pairs if result.verdict != "error"]
    return Evaluation(
        bundle=inspector.bundle.id,
        backend=inspector.backend,
        precision=inspector.precision,
        threshold=inspector.task.threshold,
        figures=figures_of(items, results[AS_SAVED]),
        drift={name: figures_of(items, found) for name, found in results.items() if name != AS_SAVED},
        confusion={label: dict(counts) for label, counts in confusion.items()},
        seconds_per_image=statistics.median(times) if times else None,
        mistakes=[
            Mistake(str(item.path), item.label, result.verdict, result.score, result.message)
            for item, result in pairs
            if result.verdict != ("fail" if item.defective else "pass")
        ],
    )


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
