"""Frames whose truth is known, and the recipes that judge them."""

import hashlib
import json
import random
import shutil
from pathlib import Path
from time import monotonic
from typing import Literal, NamedTuple

import cv2
import numpy as np
import onnx
import onnx.parser

import edge
from edge.demo.simulator import draw_part
from edge.features import VERSION
from edge.frame import Image
from edge.inspector import Inspector

Truth = Literal["good", "defective", "blank", "malformed", "unseen"]
"""`unseen` is a picture that is not, or not all, of its own part. It may fail, and never pass."""

RECIPES = {"usual": 1, "strict": 2, "described": 3}
"""Each one's number. `strict` fails half of the good parts, and `described` loads kernels from the cache."""
_SHARES: dict[Truth, int] = {"good": 76, "defective": 20, "blank": 2, "malformed": 2}
_SIDE, GOOD_SIDE, _PICTURES = 256, 512, 8
_RAW, _GOOD_RAW = (b',"dtype":"uint8","shape":[%d,%d]' % (side, side) for side in (_SIDE, GOOD_SIDE))
_READS_DESCRIPTORS = """
more (float[1, 1] descriptors, float[1, N] scores) => (float[1, N] described) <float nothing = {0}> {
    zero = Mul(descriptors, nothing)
    described = Add(scores, zero)
}"""


class Picture(NamedTuple):
    truth: Truth
    layout: bytes
    """The end of its header."""
    payload: bytes
    score: float | None = None
    """What the model makes of it outside any station."""

    def image(self, stamp: int) -> Image:
        """Of a good part. Each stamp changes every row, as noise would, but not the model's input or so the score."""
        steps = np.unpackbits(np.frombuffer(hashlib.sha256(b"%d" % stamp).digest(), np.uint8))
        plain = np.frombuffer(self.payload, np.uint8).reshape(GOOD_SIDE, GOOD_SIDE)
        return np.add(plain, np.column_stack([steps, -steps]).ravel(), dtype=np.uint8)

    def pixels(self, stamp: int) -> bytes:
        return self.image(stamp).tobytes() if self.truth == "good" else self.payload


class Parts:
    """Writes a bundle for each recipe into `folder`."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.bundles = {name: _copy_of_the_demo(folder / f"{name}.bundle") for name in RECIPES}
        rng = np.random.default_rng(seed)
        with Inspector(self.bundles["usual"], threads=1) as inspector:
            good, defective = (_drawn(rng, inspector, truth) for truth in ("good", "defective"))
            png = _enlarged_png(defective[0].payload)
            self.costly = Picture("defective", b"", png, inspector.inspect(png).score)
            self.costly_s = min(_seconds_for(inspector, png) for _ in range(10))
        self.vast = Picture("blank", b',"dtype":"uint8","shape":[3000,3000,3]', bytes(27_000_000))
        self._pictures: dict[Truth, list[Picture]] = {
            "good": good,
            "defective": defective,
            "blank": [Picture("blank", _RAW, bytes([level]) * _SIDE**2) for level in (0, 128, 255)],
            "malformed": [
                Picture("malformed", _RAW, defective[0].payload[:-1]),
                Picture("malformed", _RAW.replace(b"uint8", b"float32"), defective[0].payload),
                Picture("malformed", b"", cv2.imencode(".jpg", draw_part(rng, defective=False))[1].tobytes()[:9000]),
                Picture("malformed", b"", png[:100]),
                Picture("malformed", b"", b""),
            ],
        }
        self._deck = [truth for truth, share in _SHARES.items() for _ in range(share)]
        low, high = sorted(picture.score or 0 for picture in good)[_PICTURES // 2 - 1 :][:2]
        self.thresholds = {"usual": 0.4, "strict": (low + high) / 2, "described": 0.4}

    def pick(self, rng: random.Random) -> Picture:
        return rng.choice(self._pictures[rng.choice(self._deck)])

    def best(self) -> Picture:
        """A good part that every recipe passes."""
        return min(self._pictures["good"], key=lambda picture: picture.score or 0)

    @staticmethod
    def unseen(image: Image) -> Picture:
        return Picture("unseen", _GOOD_RAW, image.tobytes())

    def verdict(self, picture: Picture, recipe: str | None) -> str:
        """The only one, beside `error`, that this picture may get."""
        if picture.truth == "unseen":
            return "fail"
        if picture.score is None or recipe not in self.thresholds:
            return "error"
        return "pass" if picture.truth == "good" and picture.score < self.thresholds[recipe] else "fail"


def _drawn(rng: np.random.Generator, inspector: Inspector, truth: Truth) -> list[Picture]:
    """Only parts that the model gets right, since it is the station that is on trial. Their scores tell them apart."""
    pictures: dict[float, Picture] = {}
    while len(pictures) < _PICTURES:
        image = draw_part(rng, truth == "defective").clip(1, 254)
        if truth == "defective":  # small, since each is stored
            image = cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        result = inspector.inspect(image)
        if result.score and result.verdict == ("pass" if truth == "good" else "fail"):
            pictures[result.score] = Picture(
                truth, _GOOD_RAW if truth == "good" else _RAW, image.tobytes(), result.score
            )
    return list(pictures.values())


def _enlarged_png(pixels: bytes) -> bytes:
    """Quick to send and slow to decode, so that one client can overload a station."""
    image = np.frombuffer(pixels, np.uint8).reshape(_SIDE, _SIDE).repeat(4, axis=0).repeat(4, axis=1)
    return cv2.imencode(".png", np.dstack([image] * 3), [cv2.IMWRITE_PNG_COMPRESSION, 6])[1].tobytes()


def _seconds_for(inspector: Inspector, image: bytes) -> float:
    started = monotonic()
    inspector.inspect(image)
    return monotonic() - started


def _copy_of_the_demo(bundle: Path) -> Path:
    shutil.copytree(Path(edge.__file__).parent / "demo" / "demo.bundle", bundle)
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["origin"]["recipe"] = bundle.stem
    if bundle.stem == "described":
        file = bundle / manifest["graphs"]["f32"]
        model, more = onnx.load(file), onnx.parser.parse_graph(_READS_DESCRIPTORS)
        more.node[-1].input[0], model.graph.output[0].name = model.graph.output[0].name, "described"
        model.graph.node.extend(more.node)
        model.graph.initializer.extend(more.initializer)
        model.graph.input.append(more.input[0])
        onnx.save(model, file)
        manifest["sha256"][file.name] = hashlib.sha256(file.read_bytes()).hexdigest()
        manifest["descriptors"] = {"version": VERSION, "names": ["intensity_mean"]}
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    return bundle
