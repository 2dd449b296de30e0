"""Builds torchvision's SSD or Faster R-CNN to fit a state dict, from its keys and shapes. Nothing is downloaded."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.models import detection
from torchvision.models.detection import ssdlite

from edge_export.source import ExportError, first_line, on_one_line

State = Mapping[str, Tensor]
_NO_DOWNLOAD: dict[str, Any] = {"weights": None, "weights_backbone": None}
_SMALL_MOBILENET_SIDE = 320
_MOBILENET_C4 = 13
_FULL_TAIL_CHANNELS = 960


class Built(NamedTuple):
    model: Any
    name: str
    notes: list[str]
    """What the weights could not tell, and was assumed."""


def build(state: State, arguments: Mapping[str, Any], size: tuple[int, int] | None, file_name: str) -> Built:
    """`arguments` go to torchvision's builder, except `eps`, which is that of the backbone's BatchNorm."""
    arguments = dict(arguments)
    eps = arguments.pop("eps", None)
    if eps is not None and not (isinstance(eps, int | float) and 0 <= eps < 1):
        raise ExportError(f"--arg eps is {eps!r}; give a small number, such as 1e-5")
    try:
        is_ssd = "roi_heads.box_predictor.cls_score.weight" not in state
        built = _ssd(state, arguments) if is_ssd else _faster_rcnn(state, arguments, size, file_name)
    except (TypeError, ValueError, AssertionError, AttributeError) as error:
        raise ExportError(f"torchvision cannot build this detector: {first_line(error)}; check --arg") from error
    try:
        built.model.load_state_dict(state)
    except RuntimeError as error:
        raise ExportError(
            f"the weights resemble {built.name} but do not fit it; name the function that builds your model with "
            f"--model. {on_one_line(error)}"
        ) from error
    frozen = not any(key.endswith("num_batches_tracked") for key in state)
    if eps is None and frozen and built.name == "fasterrcnn_resnet50_fpn":
        # What torchvision sets, and no file records, when it starts from its COCO weights.
        eps = 0.0 if all(value.min() > 0 for key, value in state.items() if key.endswith("running_var")) else 1e-5
        built.notes.append(
            f"BatchNorm eps is {eps:g}; if training did not start from COCO's weights, add --arg eps=1e-5"
        )
    for layer in built.model.backbone.modules():
        if eps is not None and isinstance(layer, nn.BatchNorm2d):
            layer.eps = eps
    built.model.eval()
    return built


def _ssd(state: State, arguments: dict[str, Any]) -> Built:
    if "backbone.scale_weight" in state:
        classes = len(state["head.classification_head.module_list.0.weight"]) // 4
        return Built(detection.ssd300_vgg16(num_classes=classes, **_NO_DOWNLOAD, **arguments), "ssd300_vgg16", [])
    classes = len(state.get("head.classification_head.module_list.0.1.weight", ())) // 6
    model = detection.ssdlite320_mobilenet_v3_large(num_classes=classes or 2, **_NO_DOWNLOAD, **arguments)
    # The builder gives the wider tail only together with ImageNet's weights.
    if len(state.get("backbone.features.1.3.0.weight", ())) == _FULL_TAIL_CHANNELS:
        norm = functools.partial(nn.BatchNorm2d, eps=0.001)
        features = models.mobilenet_v3_large(norm_layer=norm).features
        model.backbone = ssdlite.SSDLiteFeatureExtractorMobileNet(features, _MOBILENET_C4, norm).eval()
        widths = [level.shape[1] for level in model.backbone(torch.zeros(1, 3, 32, 32)).values()]
        model.head = ssdlite.SSDLiteHead(widths, model.anchor_generator.num_anchors_per_location(), classes, norm)
    return Built(model, "ssdlite320_mobilenet_v3_large", [])


def _faster_rcnn(state: State, arguments: dict[str, Any], size: tuple[int, int] | None, file_name: str) -> Built:
    notes = []
    if "backbone.body.conv1.weight" in state:
        name = "fasterrcnn_resnet50_fpn" + "_v2" * ("roi_heads.box_head.0.0.weight" in state)
    else:
        side = arguments.get("min_size") or (size and min(size))
        small = side <= _SMALL_MOBILENET_SIDE if side else str(_SMALL_MOBILENET_SIDE) in file_name
        name = f"fasterrcnn_mobilenet_v3_large{'_320' * small}_fpn"
        if not side:
            other = 800 if small else _SMALL_MOBILENET_SIDE
            notes.append(f"The two MobileNet variants have the same keys; for the other, add --arg min_size={other}")
    classes = len(state["roi_heads.box_predictor.cls_score.weight"])
    model = getattr(detection, name)(num_classes=classes, **_NO_DOWNLOAD, **arguments)
    return Built(model, name, notes)
