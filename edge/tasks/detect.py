"""Anchor-based detectors of the YOLOv5 kind.

The graph ends at the head's convolutions. Only the few cells that may hold an object are decoded, here.
"""

import functools
import math

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from edge.imaging.preprocess import Placement
from edge.result import Detection
from edge.tasks.evidence import Evidence, Fraction, LabelledTask, Outputs, require_finite

MAX_CANDIDATES = 10_000
MAX_DETECTIONS = 300
_BOX, _OBJECTNESS, _CLASSES = slice(0, 4), 4, slice(5, None)
_Floats = NDArray[np.float32]


class Level(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    stride: int
    anchors: tuple[tuple[float, float], ...]
    """Width and height in input pixels."""


class Detect(LabelledTask, frozen=True, tag="detect", kw_only=True):
    levels: tuple[Level, ...]
    iou: Fraction = 0.45
    """Of two boxes with one label that overlap by more than this, the weaker is dropped."""

    def output_shapes(self, height: int, width: int) -> list[tuple[int, ...]]:
        """Per level, channels last: for each anchor the logits of x, y, w, h, objectness and every label."""
        fields = 5 + len(self.labels)
        return [
            (1, height // level.stride, width // level.stride, len(level.anchors) * fields) for level in self.levels
        ]

    def evidence(self, outputs: Outputs, placement: Placement) -> Evidence:
        """The score is that of the strongest defect, taken before any cap, so a crowded frame cannot pass."""
        require_finite(outputs)
        values, priors = self._candidates(outputs)
        classes = values[:, _CLASSES].argmax(axis=1)
        scores = values[:, _OBJECTNESS] * values[:, _CLASSES].max(axis=1)
        defect_scores = scores * _defect_mask(self.labels, self.good)[classes]
        score = float(defect_scores.max(initial=0.0))
        kept = np.flatnonzero(scores.astype(np.float64) >= self.threshold)
        if not len(kept):
            return Evidence(score, None)
        label = self.labels[classes[defect_scores.argmax()]] if score >= self.threshold else None
        return Evidence(
            score, label, self._boxes(values[kept, _BOX], priors[kept], scores[kept], classes[kept], placement)
        )

    def _candidates(self, outputs: Outputs) -> tuple[_Floats, _Floats]:
        # Below the threshold too, so that the score of a passed part shows how close it came.
        floor = min(self.threshold / 2, 0.02)
        floor_logit = math.log(floor / (1 - floor))
        logits, priors = [], []
        for level, output in zip(self.levels, outputs, strict=True):
            rows = output.reshape(-1, 5 + len(self.labels))
            chosen = np.flatnonzero(rows[:, _OBJECTNESS] > floor_logit)
            logits.append(rows[chosen])
            priors.append(_priors(level, output.shape[1], output.shape[2])[chosen])
        return 0.5 + 0.5 * np.tanh(0.5 * np.concatenate(logits)), np.concatenate(priors)

    def _boxes(
        self, values: _Floats, priors: _Floats, scores: _Floats, classes: NDArray[np.intp], placement: Placement
    ) -> tuple[Detection, ...]:
        sizes = np.square(2 * values[:, 2:]) * priors[:, 3:]
        corners = priors[:, :2] + (2 * values[:, :2] - 0.5) * priors[:, 2:3] - sizes / 2
        rectangles = np.hstack([corners, sizes], dtype=np.float64)
        survivors = cv2.dnn.NMSBoxesBatched(
            rectangles.tolist(), scores.tolist(), classes.tolist(), 0, self.iou, top_k=MAX_CANDIDATES
        )
        best = np.asarray(survivors[:MAX_DETECTIONS], np.intp)
        source, target = placement
        points = np.stack([corners[best], corners[best] + sizes[best]], axis=1) - (target.left, target.top)
        points *= (source.width / target.width, source.height / target.height)
        boxes = (points.clip(0, (source.width, source.height)) + np.array([source.left, source.top])).round(2)
        return tuple(
            Detection(self.labels[index], round(score, 6), tuple(box))
            for index, score, box in zip(
                classes[best].tolist(), scores[best].tolist(), boxes.reshape(-1, 4).tolist(), strict=True
            )
        )


@functools.lru_cache(maxsize=32)
def _defect_mask(labels: tuple[str, ...], good: tuple[str, ...]) -> NDArray[np.bool_]:
    return np.array([label not in good for label in labels])


@functools.lru_cache(maxsize=32)
def _priors(level: Level, rows: int, columns: int) -> _Floats:
    """For each row of a level's output: its cell's x and y, the stride, and its anchor's width and height."""
    table = np.empty((rows, columns, len(level.anchors), 5), np.float32)
    table[..., 0] = np.arange(columns)[:, None] * level.stride
    table[..., 1] = np.arange(rows)[:, None, None] * level.stride
    table[..., 2] = level.stride
    table[..., 3:] = level.anchors
    return table.reshape(-1, 5)
