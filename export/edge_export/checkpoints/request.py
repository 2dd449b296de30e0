"""What the user asked edge-export for, and the loader that serves it."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from edge.evaluation.datasets import good_labels
from edge.imaging.preprocess import Fit, Interpolation, Preprocess
from edge.tasks import Detect
from edge.tasks.classify import Scores
from edge_export.checkpoints import own_network, trained
from edge_export.checkpoints.own_classifier import classifier_source
from edge_export.checkpoints.restricted import load_checkpoint
from edge_export.checkpoints.yolov5 import load_yolov5
from edge_export.checkpoints.yolov5_onnx import load_yolov5_onnx
from edge_export.source import ExportError, Normalisation, Source

_FOR_OWN_MODELS = ("arg", "order", "scale", "mean", "std", "fit", "interpolation", "crop_fraction", "scores")


@dataclasses.dataclass(frozen=True)
class Request:
    """Each field is the edge-export option of that name; None leaves it to the checkpoint."""

    checkpoint: Path
    imgsz: tuple[int, int] | None = None
    """Height and width."""
    channels: Literal[1, 3] | None = None
    labels: tuple[str, ...] | None = None
    good: Sequence[str] = ()
    threshold: float | None = None
    iou: float | None = None
    model: str | None = None
    arg: Mapping[str, Any] | None = None
    order: Literal["rgb", "bgr", "gray"] | None = None
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    fit: Fit | None = None
    interpolation: Interpolation | None = None
    crop_fraction: float | None = None
    output_index: int | None = None
    scores: Scores | None = None

    def given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def load_source(request: Request) -> Source:
    own = request.model or request.checkpoint.suffix.lower() == ".pt2"
    source = _load_own(request) if own else _load_self_describing(request)
    if request.channels == 3 and source.normalisation.channels == 1:
        raise ExportError("--channels is 3, but the network takes gray; colour frames are converted anyway")
    if request.iou and not isinstance(source.task, Detect):
        raise ExportError("--iou is for detectors, and this is a classifier")
    labels = request.labels or source.task.labels
    if len(labels) != len(source.task.labels):
        raise ExportError(f"--labels names {len(labels)} classes; the model has {len(source.task.labels)}")
    renamed = dict(zip(source.task.labels, labels, strict=True))
    good = good_labels(labels, request.good) if request.good else tuple(renamed[label] for label in source.task.good)
    return dataclasses.replace(
        source,
        task=msgspec.structs.replace(source.task, labels=labels, good=good, **request.given("threshold", "iou")),
        preprocess=msgspec.structs.replace(source.preprocess, **request.given("channels")),
        origin={"checkpoint": request.checkpoint.name, **source.origin},
    )


def _load_self_describing(request: Request) -> Source:
    if unused := list(request.given(*_FOR_OWN_MODELS, "output_index")):
        raise ExportError(f"--{unused[0].replace('_', '-')} applies only to a .pt2 file or with --model")

    def choose_good(recorded: tuple[str, ...]) -> tuple[str, ...]:
        labels = request.labels or recorded
        good = good_labels(labels, request.good)
        return tuple(old for old, new in zip(recorded, labels, strict=False) if new in good)

    if request.checkpoint.suffix.lower() == ".onnx":
        return load_yolov5_onnx(request.checkpoint, request.imgsz, good=choose_good, labels=request.labels)
    checkpoint = load_checkpoint(request.checkpoint)
    if not (isinstance(checkpoint, dict) and trained.KEY in checkpoint):
        return load_yolov5(request.checkpoint, request.imgsz, good=choose_good)
    record, network = trained.restore(checkpoint)
    if request.imgsz or request.channels not in (None, record.preprocess.channels):
        raise ExportError("a model from edge-train keeps the --imgsz and --channels that it was trained with")
    return record.source(network)


def _load_own(request: Request) -> Source:
    if not request.labels:
        raise ExportError("name the model's classes in its own order, as in --labels defective,good")
    good = good_labels(request.labels, request.good)
    if request.model:
        network = own_network.load_class(request.model, request.arg or {}, request.checkpoint)
    else:
        network = own_network.load_program(request.checkpoint)
    if not (size := request.imgsz or network.size):
        raise ExportError("give the model's input size with --imgsz")
    if network.size not in (None, size):
        raise ExportError(f"--imgsz is {size[1]}x{size[0]}, but {request.checkpoint} is fixed to another size")
    order = request.order or ("gray" if (network.channels or request.channels) == 1 else "rgb")
    rule = Normalisation(order, **request.given("scale", "mean", "std"))
    if {len(rule.mean), len(rule.std)} - {1, rule.channels} or 0 in rule.std:
        raise ExportError(f"--mean and --std each take one number or {rule.channels}, and no std may be 0")
    geometry: dict[str, Any] = {"interpolation": "pillow-bilinear"} | request.given(
        "fit", "interpolation", "crop_fraction"
    )
    spec = Preprocess(size[1], size[0], 1 if order == "gray" else 3, **geometry)
    if request.crop_fraction and spec.fit != "crop":
        raise ExportError("--crop-fraction needs --fit crop")
    source = classifier_source(network.module, spec, rule, request.labels, good, request.output_index, request.scores)
    return dataclasses.replace(source, origin=source.origin | network.origin)
