"""The default classifier from a frame to its verdict, for each size and encoding of frame."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edge.frame import Frame, Image
from edge.imaging.files import find_images
from edge.inspector import Inspector
from edge.result import Result
from surveying.rows import Cases, Comparison, Missing, Target, require
from surveying.scenes import PARTS, SIZES, Scene
from surveying.session import Session, require_same
from surveying.timing import compare, each

_FRAMES = 50
_LARGE = PARTS.sized(2448, 2048)


def cases(session: Session) -> Cases:
    for engine in ("auto auto", "openvino f32", "onnxruntime f32"):
        name = f"Classifier, {PARTS}, {engine.removeprefix('auto ')}"
        yield name, partial(_beside_pytorch, session, engine)
    yield f"Classifier, {PARTS}, one frame a second", partial(_beside_pytorch, session, "auto auto", slow=True)
    for size in ((512, 512), *SIZES):
        for scene in (PARTS.sized(*size), PARTS.sized(*size, colour=True)):
            yield f"Classifier, {scene}, whole call", partial(_beside_engine, session, scene)
    for scene in (PARTS, PARTS.sized(1920, 1080, colour=True), _LARGE, PARTS.sized(5472, 3648, colour=True)):
        yield f"Classifier, {scene}, JPEG", partial(_encoded, session, scene, ".jpg")
    yield f"Classifier, {PARTS}, PNG", partial(_encoded, session, PARTS, ".png")
    for pixel_format in _PACKINGS:
        yield f"Classifier, 2448x2048 (5 MP) {pixel_format}", partial(_packed, session, pixel_format)


def _beside_pytorch(session: Session, engine: str, slow: bool = False) -> Comparison:
    if not session.shop.has_data:
        raise Missing("needs casting in --data")
    from surveying import eager

    bundle, frames = session.shop.classifier(), session.shop.frames(PARTS, _FRAMES)
    backend, precision = engine.split()
    inspector, classify = session.inspector(bundle, backend, precision), session.shared(eager.classifier, bundle)
    labels = [inspector.task.labels[classify(frame)] for frame in frames]
    require([inspector.inspect(frame).label for frame in frames] == labels, "a label differs from PyTorch's")
    turns = each(inspector.inspect, frames, not slow), *eager.on_each_thread_count(each(classify, frames, not slow))
    ours, *theirs = session.once_a_second(*turns[:2]) if slow else session.race(*turns, rounds=10)
    comparison = compare("peer", "eager PyTorch", ours, min(theirs, key=statistics.median))
    comparison.note = f"{inspector.backend} {inspector.precision}"
    if backend == "auto" and not slow:
        comparison.charted = True
        comparison.targets = [
            Target("The default classifier", comparison.ours_ms, " ms", "at most", 0.18),
            Target(
                "The default classifier", _percent_right(inspector, session.shop.parts()), "% right", "at least", 100
            ),
        ]
    return comparison


def _percent_right(inspector: Inspector, folder: Path) -> float:
    return 100 * statistics.fmean(
        inspector.inspect_file(file).verdict == ("pass" if file.parent.name in inspector.task.good else "fail")
        for file in find_images([folder])
    )


def _checked(session: Session, given: list[Any], pictures: list[Image]) -> Callable[[Any], Result]:
    """The classifier, once it has judged `given` as another back end judges the `pictures` in it at f32."""
    bundle = session.for_any_frame(session.shop.classifier())
    inspector, reference = session.inspector(bundle), session.inspector(bundle, "onnxruntime", "f32")
    spec = inspector.bundle.manifest.preprocess
    require_same(list(map(inspector.inspect, given)), [reference.inspect(spec.apply(image)) for image in pictures])
    return inspector.inspect


def _beside_engine(session: Session, scene: Scene) -> Comparison:
    frames = session.shop.frames(scene)
    timings = session.with_engine(_checked(session, frames, frames), frames, each(np.max, frames))
    return compare("floor", "the engine, and reading each pixel once", *timings)


def _encoded(session: Session, scene: Scene, suffix: str) -> Comparison:
    def decode(file: bytes) -> Any:
        return cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_GRAYSCALE)

    files = [cv2.imencode(suffix, frame)[1].tobytes() for frame in session.shop.frames(scene)]
    inspect = _checked(session, files, list(map(decode, files)))
    timings = session.race(each(inspect, files), each(lambda file: inspect(decode(file)), files), rounds=4)
    return compare("peer", "cv2.imdecode, then edge", *timings)


def _packed(session: Session, pixel_format: str) -> Comparison:
    grays = session.shop.frames(_LARGE, 8)
    arrays = [_PACKINGS[pixel_format](gray) for gray in grays]
    frames = [Frame(pixels, pixel_format, width=_LARGE.width, height=_LARGE.height) for pixels in arrays]
    timings = session.with_engine(_checked(session, frames, grays), frames, each(np.max, arrays))
    return compare("floor", "the engine, and reading each pixel once", *timings)


def _mono12p(gray: Image) -> Image:
    first, second = gray[:, ::2], gray[:, 1::2]
    return np.dstack([first << 4, first >> 4, second]).reshape(len(gray), -1)


_PACKINGS: dict[str, Callable[[Image], Any]] = {
    "Mono12": lambda gray: gray.astype(np.uint16) << 4,
    "Mono12p": _mono12p,
    "BayerRG8": lambda gray: gray,  # the mosaic of a gray scene
}
