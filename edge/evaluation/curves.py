"""ROC and precision-recall curves, with defective as positive."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge.evaluation.thresholds import Scores


class Curve(msgspec.Struct, frozen=True):
    """A point where nothing fails, then one for each distinct score, from the highest down."""

    area: float
    x: list[float]
    y: list[float]


def roc_curve(scores: Scores) -> Curve | None:
    """Recall against the share of good parts that fail. None without scores of both classes."""
    if not (len(scores.good) and len(scores.defective)):
        return None
    caught, false_rejects = _failures(scores)
    x, y = np.append(0, false_rejects / len(scores.good)), np.append(0, caught / len(scores.defective))
    return Curve(float(np.diff(x) @ (y[1:] + y[:-1]) / 2), x.tolist(), y.tolist())


def precision_recall_curve(scores: Scores) -> Curve | None:
    """Precision against recall. The area is the average precision: steps, because a slope would flatter."""
    if not (len(scores.good) and len(scores.defective)):
        return None
    caught, false_rejects = _failures(scores)
    x, y = np.append(0, caught / len(scores.defective)), np.append(1, caught / (caught + false_rejects))
    return Curve(float(np.diff(x) @ y[1:]), x.tolist(), y.tolist())


def _failures(scores: Scores) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    escapes, false_rejects = scores.mistakes_at(np.unique(np.concatenate(scores))[::-1])
    return len(scores.defective) - escapes, false_rejects
