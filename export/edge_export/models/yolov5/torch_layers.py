"""The `torch.nn` layers that a YOLOv5 configuration can name."""

import math
from collections.abc import Callable
from typing import Any

import torch

from edge_export.models.yolov5.graph import Node, apply
from edge_export.models.yolov5.pickled import PickledLayer

Translation = Callable[[PickledLayer, Node], Node]


def _window(layer: PickledLayer) -> dict[str, Any]:
    return {
        "kernel_shape": layer.pair("kernel_size"),
        "strides": layer.pair("stride"),
        "pads": layer.pair("padding") * 2,
    }


def _convolution(layer: PickledLayer, x: Node, kind: str = "Conv", **attributes: Any) -> Node:
    layer.require("padding_mode", "zeros")
    if isinstance(layer.setting("padding"), str):
        raise layer.refusal(f"its padding is {layer.setting('padding')!r}, and only numbers are supported")
    attributes |= _window(layer) | {"dilations": layer.pair("dilation"), "group": int(layer.setting("groups"))}
    weight = layer.weight("weight")
    bias = layer.optional_weight("bias")
    if bias is None:
        bias = torch.zeros(len(weight) if kind == "Conv" else weight.shape[1] * attributes["group"])
    return apply(kind, x, weight, bias, **attributes)


def transposed_convolution(layer: PickledLayer, x: Node) -> Node:
    return _convolution(layer, x, "ConvTranspose", output_padding=layer.pair("output_padding"))


def _batch_norm(layer: PickledLayer, x: Node) -> Node:
    statistics = map(layer.weight, ("weight", "bias", "running_mean", "running_var"))
    return apply("BatchNormalization", x, *statistics, epsilon=float(layer.setting("eps")))


def _linear(layer: PickledLayer, x: Node) -> Node:
    weight, bias = layer.weight("weight"), layer.optional_weight("bias")
    return x @ weight.T if bias is None else apply("Gemm", x, weight, bias, transB=1)


def _max_pool(layer: PickledLayer, x: Node) -> Node:
    layer.require("dilation", 1, (1, 1))
    return apply("MaxPool", x, **_window(layer), ceil_mode=int(layer.setting("ceil_mode")))


def _global_average(layer: PickledLayer, x: Node) -> Node:
    layer.require("output_size", 1, (1, 1))
    return apply("GlobalAveragePool", x)


def _zero_pad(layer: PickledLayer, x: Node) -> Node:
    left, right, top, bottom = layer.setting("padding")
    return apply("Pad", x, torch.tensor([0, 0, top, left, 0, 0, bottom, right]))


def _upsample(layer: PickledLayer, x: Node) -> Node:
    layer.require("mode", "nearest", "bilinear")
    layer.require("size", None)
    factors = layer.pair("scale_factor")
    layer.require("scale_factor", factors[0], factors)  # whole numbers
    if layer.setting("mode") == "nearest":
        method = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        corners = "align_corners" if layer.setting("align_corners", None) else "half_pixel"
        method = {"mode": "linear", "coordinate_transformation_mode": corners}
    return apply("Resize", x, None, torch.tensor([1.0, 1.0, *factors]), **method)


def _gelu(layer: PickledLayer, x: Node) -> Node:
    layer.require("approximate", "none")
    return x * (apply("Erf", x * torch.tensor(math.sqrt(0.5))) + torch.tensor(1.0)) * torch.tensor(0.5)


TORCH_LAYERS: dict[str, Translation] = {
    "AdaptiveAvgPool2d": _global_average,
    "BatchNorm2d": _batch_norm,
    "Conv2d": _convolution,
    "ConvTranspose2d": transposed_convolution,
    "Dropout": lambda layer, x: x,
    "Dropout2d": lambda layer, x: x,
    "ELU": lambda layer, x: apply("Elu", x, alpha=float(layer.setting("alpha"))),
    "GELU": _gelu,
    "Hardswish": lambda layer, x: apply("HardSwish", x),
    "Identity": lambda layer, x: x,
    "LeakyReLU": lambda layer, x: apply("LeakyRelu", x, alpha=float(layer.setting("negative_slope"))),
    "Linear": _linear,
    "MaxPool2d": _max_pool,
    "Mish": lambda layer, x: x * apply("Tanh", apply("Softplus", x)),
    "PReLU": lambda layer, x: apply("PRelu", x, layer.weight("weight").reshape(-1, 1, 1)),
    "ReLU": lambda layer, x: apply("Relu", x),
    "ReLU6": lambda layer, x: apply("Clip", x, torch.tensor(0.0), torch.tensor(6.0)),
    "Sigmoid": lambda layer, x: apply("Sigmoid", x),
    "SiLU": lambda layer, x: x * apply("Sigmoid", x),
    "SyncBatchNorm": _batch_norm,
    "Tanh": lambda layer, x: apply("Tanh", x),
    "Upsample": _upsample,
    "ZeroPad2d": _zero_pad,
}
