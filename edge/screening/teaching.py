"""Learns ranges and a scene from frames of the line, good and defective alike."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import ArrayLike

from edge.frame import Image
from edge.imaging.drift import DRIFTS
from edge.imaging.health import STRAY_FLAT_ROWS, Health, Ranges, measure
from edge.imaging.preprocess import LARGEST_SIDE, Canvas, Preprocess
from edge.screening.scene import MOST_AXES, SIDE, Floats, Scene, correlation, distance, outline_of
from edge.screening.sight import Sight, sight_of_area, strip_of
from edge.screening.tears import STRAY_REPEATS, Rows, breaks_off, measure_rows

LEAST_IMAGES, MOST_IMAGES = 10, 1000
_LEAST_MARGIN = 1.05
_NUDGE = 0.02
"""Of the frame's sides. A few images do not show every place in which a part may come to rest."""
_FOLDS = 10
_UNUSUAL = 2.5
_RIGID_CORRELATION, _LEAST_CUT = 0.5, 0.4
_STRAY_RIM, _SMALLER_FRAMES = 0.1, 1.5


class Lesson(NamedTuple):
    ranges: Ranges
    scene: Scene | None
    """None with fewer than `LEAST_IMAGES`."""


class _Study(NamedTuple):
    """Of one image, under each everyday drift."""

    healths: list[Health]
    thumbnails: Floats
    rim: float
    rows: Rows
    enlargement: float
    has_bars: bool


def sight_of(image: Image, spec: Preprocess, tiled: bool = False) -> Sight:
    """As the line will see it."""
    if tiled:
        return sight_of_area(image, spec)
    canvas = Canvas(spec, np.empty(spec.shape, np.uint8))
    placement = canvas.draw(image)
    return Sight(measure(canvas.picture, image.shape[1] / image.shape[0]), strip_of(canvas.picture), placement)


def learn(images: Iterable[Image], spec: Preprocess, tiled: bool = False) -> Lesson:
    rng = np.random.default_rng(0)
    studies = [_study([sight_of(drift(image, rng), spec, tiled) for drift in DRIFTS.values()]) for image in images]
    healths = [health for study in studies for health in study.healths]
    ranges = _ranges(healths, len(studies))
    if spec.fit == "letterbox" and not tiled:
        del ranges["aspect"]
        if spec.width != spec.height:
            ranges["aspect"] = _unshrunk_aspects(spec, [health.aspect for health in healths])
    return Lesson(ranges, _scene(studies) if len(studies) >= LEAST_IMAGES else None)


def _study(sights: Sequence[Sight]) -> _Study:
    saved = sights[0]
    outlines = [outline_of(sight.strip, sight.health) for sight in sights]
    nudged = [outline_of(_nudged(saved.strip, x, y), saved.health) for x in (-1, 1) for y in (-1, 1)]
    return _Study(
        [sight.health for sight in sights],
        np.array([outline.thumbnail for outline in outlines + nudged]),
        max(outline.rim for outline in outlines + nudged),
        Rows(*np.max([measure_rows(sight.strip) for sight in sights], axis=0).tolist()),
        saved.enlargement,
        any(map(breaks_off, sights)),
    )


def _nudged(strip: Image, right: int, down: int) -> Image:
    height, width = strip.shape
    move = np.array([[1, 0, right * _NUDGE * width], [0, 1, down * _NUDGE * height]]).round()
    return cast(Image, cv2.warpAffine(strip, move, (width, height), None, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE))


def _ranges(healths: Sequence[Health], count: int) -> Ranges:
    """The span of each measure, with a margin for parts not seen."""
    usual = _LEAST_MARGIN + 2 / math.sqrt(count)
    # Overexposure erases defects, and the drift has already widened the brightness, so its margin is the least.
    margin = np.array([min(usual, 1 + 10 / count) if name == "brightness" else usual for name in Health._fields])
    lows, highs = np.min(healths, axis=0) / margin, np.max(healths, axis=0) * margin
    ranges = {
        name: (round(float(low), 4), round(float(high), 4))
        for name, low, high in zip(Health._fields, lows, highs, strict=True)
    }
    ranges["flat_rows"] = (0.0, round(ranges["flat_rows"][1] + STRAY_FLAT_ROWS, 4))
    return ranges


def _unshrunk_aspects(spec: Preprocess, seen: Sequence[float]) -> tuple[float, float]:
    """A square shows the longer side of every shape at one scale. An oblong shrinks whatever is squarer than itself."""
    shapes = [spec.width / spec.height, *seen]
    if spec.width > spec.height:
        return round(min(shapes) / _LEAST_MARGIN, 4), float(LARGEST_SIDE)
    return 0.0, round(max(shapes) * _LEAST_MARGIN, 4)


def _scene(studies: Sequence[_Study]) -> Scene:
    thumbnails = np.array([study.thumbnails for study in studies])
    # A large defect, or a stray picture of something else, must not teach that anything goes.
    distances = _held_out_distances(thumbnails)
    is_usual = distances <= _UNUSUAL * np.quantile(distances, 0.75)
    if not is_usual.all():
        thumbnails = thumbnails[is_usual]
        distances = _held_out_distances(thumbnails)
    usual = [study for study, kept in zip(studies, is_usual, strict=True) if kept]
    mean, axes = _principal_axes(thumbnails)
    repeated, roughest, seam = zip(*(study.rows for study in studies), strict=True)
    is_rigid = bool(np.quantile([correlation(each, mean) for each in thumbnails[:, 0]], 0.1) > _RIGID_CORRELATION)
    cuts = _cuts(thumbnails) if is_rigid else np.zeros((4, SIDE**2))
    return Scene(
        cuts=cuts.astype("<f4").tobytes(),
        images=len(studies),
        mean=mean.astype("<f4").tobytes(),
        axes=axes.astype("<f4").tobytes(),
        distance=float(distances.max()) * (1 + 3 / len(distances)),
        rim=_limit([study.rim for study in usual]) + _STRAY_RIM,
        rows=Rows(_limit(repeated) + STRAY_REPEATS, _limit(roughest), _limit(seam)),
        enlargement=_SMALLER_FRAMES * max(1.0, *(study.enlargement for study in studies)),
        has_bars=any(study.has_bars for study in usual),
        structure=float(thumbnails.std(axis=2).min()),
        is_rigid=is_rigid,
    )


def _limit(values: ArrayLike) -> float:
    """Above the largest: the further, the fewer the values are and the longer their tail is."""
    largest, middle = np.quantile(np.asarray(values), (1, 0.5))
    return float(1.12 * largest + (largest / 2 + 10 * (largest - middle)) / math.sqrt(np.size(values)))


def _held_out(thumbnails: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Each run of images after all the others. Neighbours stay together, since they may show the same part."""
    for held in np.array_split(np.arange(len(thumbnails)), min(_FOLDS, len(thumbnails))):
        yield np.delete(thumbnails, held, axis=0), thumbnails[held]


def _held_out_distances(thumbnails: Floats) -> Floats:
    distances = []
    for others, held in _held_out(thumbnails):
        mean, axes = _principal_axes(others)
        distances += [max(distance(offset, axes) for offset in views - mean) for views in held]
    return np.array(distances, np.float32)


def _cuts(thumbnails: Floats) -> Floats:
    """The discriminants, scaled to give 1 well past any whole part."""
    reached = [(held - others.mean(axis=(0, 1))) @ _discriminants(others).T for others, held in _held_out(thumbnails)]
    furthest = np.concatenate(reached).max() * (1.15 + 3 / math.sqrt(len(thumbnails)))
    return _discriminants(thumbnails) / np.float32(max(_LEAST_CUT, furthest))


def _discriminants(thumbnails: Floats) -> Floats:
    """Fisher's, between whole parts at 0 and those a quarter past each side at 1, whatever shows in their place."""
    whole, directions = thumbnails.reshape(-1, SIDE**2), []
    scatter = np.cov(whole, rowvar=False)
    for turns in range(4):
        kept = np.rot90(thumbnails[:, 0].reshape(-1, SIDE, SIDE), turns, (1, 2))[:, SIDE // 4 :]
        gap = (0, 0), (0, SIDE // 4), (0, 0)
        fills = [np.pad(kept, gap, "edge"), *(np.pad(kept, gap, constant_values=level) for level in (-2, 0, 2))]
        cut = np.rot90(np.concatenate(fills), -turns, (1, 2)).reshape(-1, SIDE**2)
        cut = (cut - cut.mean(axis=1, keepdims=True)) * whole.std() / cut.std(axis=1, keepdims=True).clip(1e-3)
        pooled, apart = scatter + np.cov(cut, rowvar=False), cut.mean(axis=0) - whole.mean(axis=0)
        direction = np.linalg.solve(pooled + pooled.diagonal().mean() * np.eye(SIDE**2), apart)
        directions.append(direction / direction.dot(apart))
    return np.array(directions, np.float32)


def _principal_axes(thumbnails: Floats) -> tuple[Floats, Floats]:
    rows = thumbnails.reshape(-1, thumbnails.shape[-1])
    variances, directions = np.linalg.eigh(np.cov(rows, rowvar=False))
    variances = variances[-MOST_AXES:].clip(1e-9)
    axes = directions[:, -MOST_AXES:] * np.sqrt(variances / (variances + variances[0]))
    return rows.mean(axis=0), np.ascontiguousarray(axes.T, np.float32)
