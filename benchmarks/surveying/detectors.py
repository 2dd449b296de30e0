"""YOLOv5n from a frame to its boxes, beside the official code and beside the engine alone."""

import statistics
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from edge.evaluation.boxes import overlaps
from edge.frame import Image
from edge.inspector import Inspector
from edge.result import Detection
from surveying.official import SQUARE, Boxes
from surveying.rows import Cases, Comparison, Target, require
from surveying.scenes import SIZES, TEXTURES, Scene, mosaic
from surveying.session import Session
from surveying.timing import compare, each
from surveying.workshop import COLOUR_1, COLOUR_80, MONO_5, WIDE_80, Detector

_NAMES = {"openvino": "OpenVINO", "onnxruntime": "ONNX Runtime", "pytorch": "PyTorch"}
_CLEARLY_ABOVE = 0.15
_MATCHED = {"f32": 0.98, "bf16": 0.95, "int8": 0.8}


class Line(NamedTuple):
    detector: Detector
    scene: Scene
    crowded: bool = False

    def __str__(self) -> str:
        content = ", crowded" if self.crowded else ", empty" * (self.scene.folder == TEXTURES.folder)
        return f"{self.detector.classes}, {self.scene}{content}"

    @property
    def threshold(self) -> float:
        return 0.05 if self.crowded else 0.25

    def frames(self, session: Session) -> list[Image]:
        if not self.crowded:
            return session.shop.frames(self.scene)
        cells = session.shop.frames(self.scene.sized(self.scene.width // 4, self.scene.height // 4), 64)
        return [mosaic(cells, 4, first) for first in range(0, 64, 8)]

    def inspector(self, session: Session, engine: str) -> Inspector:
        bundle, (backend, precision) = session.for_any_frame(session.shop.detector(self.detector)), engine.split()
        return session.inspector(bundle, backend, precision, self.threshold)


def cases(session: Session) -> Cases:
    def official(line: Line, ours: str, theirs: str, *, aim: float = 0, chart: bool = False, **how: bool) -> Cases:
        def measure() -> Comparison:
            found = _beside_official(session, line, ours, theirs, 10 if aim or chart else 4, **how)
            found.charted = chart
            if aim:
                found.targets = [Target("YOLOv5n against the official code", 1 / found.gap, "x", "at least", aim)]
            return found

        backend, precision = theirs.split()
        whose = "PyTorch" if backend == "pytorch" else "square export" if how.get("square") else precision
        engine = ours.removeprefix("openvino ") + f" against its {whose}" * (ours != theirs or "square" in how)
        yield f"YOLOv5n, {line}, {engine}" + ", one frame a second" * ("slow" in how), measure

    def engine(line: Line, precision: str, aim: bool) -> Cases:
        yield f"YOLOv5n, {line}, {precision}, whole call", partial(_beside_engine, session, line, precision, aim)

    int8, bf16, default = "openvino int8", "openvino bf16", "openvino default"
    for detector in (MONO_5, COLOUR_80, WIDE_80):
        line = Line(detector, detector.scene)
        yield from official(line, int8, default, aim=2, chart=True)
        yield from official(line, int8, "pytorch f32", aim=5, chart=detector == COLOUR_80)
        yield from official(line, int8, int8, chart=detector == COLOUR_80)
        yield from official(line, bf16, bf16, chart=True)
        yield from official(line, "openvino f32", "openvino f32", chart=detector == COLOUR_80)
        yield from engine(line, "int8", aim=True)
        yield from engine(line, "bf16", aim=True)
    yield from official(Line(COLOUR_1, COLOUR_1.scene), bf16, bf16)
    yield from engine(Line(COLOUR_1, COLOUR_1.scene), "bf16", aim=True)
    yield from official(Line(MONO_5, MONO_5.scene), "onnxruntime f32", "onnxruntime f32")
    yield from official(Line(WIDE_80, WIDE_80.scene), int8, default, square=True, chart=True)
    yield from official(Line(COLOUR_80, COLOUR_80.scene), int8, default, slow=True)

    # One square bundle meets frames that it was not exported for, and so does the peer's.
    others = [Line(COLOUR_80, TEXTURES.sized(512, 512, True)), Line(COLOUR_80, COLOUR_80.scene.sized(640, 640), True)]
    others += [Line(model, model.scene.sized(*size)) for size in SIZES for model in (MONO_5, COLOUR_80)]
    for line in others:
        yield from official(line, int8, default)
        yield from engine(line, "int8", aim=False)


def _beside_official(
    session: Session, line: Line, ours: str, theirs: str, rounds: int, square: bool = False, slow: bool = False
) -> Comparison:
    """The peer's export has the shape of ours or, with `square`, its own default."""
    official, inspector, frames = session.official, line.inspector(session, ours), session.shared(line.frames, session)
    spec, labels = inspector.bundle.manifest.preprocess, inspector.task.labels
    size = spec.width, spec.height

    def boxes_of(engine: str, size: tuple[int, int]) -> list[list[Detection]]:
        return _detections(
            official.look_at(official.choice(line.detector, size, engine, line.threshold), frames), labels
        )

    wanted = boxes_of("openvino f32", size)
    found = [inspector.inspect(frame).detections for frame in frames]
    require_matching("our", found, wanted, line.threshold, _MATCHED[inspector.precision])
    # Other padding moves the peer's own boxes, so this only shows that it does the same job.
    require_matching("the peer's", boxes_of(theirs, SQUARE if square else size), wanted, line.threshold, 0.6)
    turns = each(inspector.inspect, frames, warm=not slow), official.turn
    timings = session.once_a_second(*turns) if slow else session.race(*turns, rounds=rounds)
    backend, precision = theirs.split()
    comparison = compare("peer", f"official code, {_NAMES[backend]} {precision}" + ", square export" * square, *timings)
    comparison.note = f"input {size[0]}x{size[1]}, {statistics.fmean(map(len, found)):.1f} boxes a frame"
    return comparison


def _beside_engine(session: Session, line: Line, precision: str, aim: bool) -> Comparison:
    inspector, frames = line.inspector(session, f"openvino {precision}"), session.shared(line.frames, session)
    reference = line.inspector(session, "onnxruntime f32")
    found, wanted = ([judge.inspect(frame).detections for frame in frames] for judge in (inspector, reference))
    require_matching("our", found, wanted, line.threshold, _MATCHED[precision])
    whole, engine = session.with_engine(inspector.inspect, frames)
    comparison = compare("floor", "the engine's part of it", whole, engine)
    outside = 100 * statistics.median(1 - part / taken for taken, part in zip(whole, engine, strict=True))
    comparison.note = f"{outside:.1f}% outside the engine"
    comparison.targets = [Target("A detector's time outside the engine", outside, "%", "at most", 5)] * aim
    return comparison


def _detections(boxes: Boxes, labels: Sequence[str]) -> list[list[Detection]]:
    return [
        [
            Detection(labels[int(kind)], score, (left, top, right, bottom))
            for left, top, right, bottom, score, kind in rows
        ]
        for rows in boxes
    ]


def require_matching(
    whose: str,
    found: Sequence[Sequence[Detection]],
    wanted: Sequence[Sequence[Detection]],
    threshold: float,
    share: float,
) -> None:
    """That share of the boxes that are clearly above the threshold, on either side, must be on the other too."""
    matched = [
        bool((overlaps([box], others) >= 0.5).any())
        for pair in zip(found, wanted, strict=True)
        for boxes, others in (pair, pair[::-1])
        for box in boxes
        if box.score >= threshold + _CLEARLY_ABOVE
    ]
    require(
        sum(matched) >= share * len(matched), f"{sum(matched)} of {len(matched)} of {whose} boxes match those at f32"
    )
