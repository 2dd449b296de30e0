"""What each of YOLOv5's own blocks computes, in terms of the children that a checkpoint stores for it."""

import torch

from edge_export.models.yolov5.graph import Node, apply, concatenate
from edge_export.models.yolov5.pickled import PickledLayer
from edge_export.models.yolov5.torch_layers import TORCH_LAYERS, Translation, transposed_convolution


def translate(layer: PickledLayer, x: Node) -> Node:
    known = _TORCH_LAYERS if layer.module.startswith("torch.nn.") else _BLOCKS
    if layer.name not in known:
        raise layer.refusal(
            "it is not a layer of YOLOv5 4.0 to 7.0; export the model with its own export.py, and use that .onnx file"
        )
    try:
        y = known[layer.name](layer, x)
    except (RuntimeError, ValueError, TypeError) as error:
        raise layer.refusal(f"its weights and settings do not fit an input of shape {x.shape}: {error}") from error
    layer.finish()
    return y


def _through(layer: PickledLayer, x: Node, *children: str) -> Node:
    for child in children:
        x = translate(layer.child(child), x)
    return x


def _in_series(layer: PickledLayer, x: Node) -> Node:
    for child in layer.children():
        x = translate(child, x)
    return x


def _in_parallel(layers: PickledLayer, x: Node) -> list[Node]:
    return [translate(child, x) for child in layers.children()]


def _convolution_unit(layer: PickledLayer, x: Node) -> Node:
    is_fused = not layer.has("bn")
    return _through(layer, x, "conv", "act") if is_fused else _through(layer, x, "conv", "bn", "act")


def _focus(layer: PickledLayer, x: Node) -> Node:
    layer.child("conv").child("conv").require("dilation", (1, 1))
    return _through(layer, apply("PixelPhases", x), "conv")


def _residual_pair(layer: PickledLayer, x: Node) -> Node:
    y = _through(layer, x, "cv1", "cv2")
    return x + y if layer.setting("add") else y


def _cross_stage(layer: PickledLayer, x: Node) -> Node:
    deep, bypass = _through(layer, x, "cv1", "m"), _through(layer, x, "cv2")
    return _through(layer, concatenate([deep, bypass]), "cv3")


def _cross_stage_with_shared_norm(layer: PickledLayer, x: Node) -> Node:
    deep, bypass = _through(layer, x, "cv1", "m", "cv3"), _through(layer, x, "cv2")
    return _through(layer, concatenate([deep, bypass]), "bn", "act", "cv4")


def _parallel_pyramid(layer: PickledLayer, x: Node) -> Node:
    base = _through(layer, x, "cv1")
    return _through(layer, concatenate([base, *_in_parallel(layer.child("m"), base)]), "cv2")


def _serial_pyramid(layer: PickledLayer, x: Node) -> Node:
    scales = [_through(layer, x, "cv1")]
    for _ in range(3):
        scales.append(_through(layer, scales[-1], "m"))
    return _through(layer, concatenate(scales), "cv2")


def _ghost_features(layer: PickledLayer, x: Node) -> Node:
    primary = _through(layer, x, "cv1")
    return concatenate([primary, _through(layer, primary, "cv2")])


def _mixed_kernels(layer: PickledLayer, x: Node) -> Node:
    y = _through(layer, concatenate(_in_parallel(layer.child("m"), x)), "bn", "act")
    # The block's first form had a shortcut. A checkpoint shows that form only by LeakyReLU and ungrouped kernels.
    is_ungrouped = all(kernel.setting("groups") == 1 for kernel in layer.child("m").children())
    return x + y if is_ungrouped and layer.child("act").name == "LeakyReLU" else y


def _transformer(layer: PickledLayer, x: Node) -> Node:
    if layer.has("conv"):
        x = _through(layer, x, "conv")
    tokens = x.reshape(x.shape[1], x.shape[2] * x.shape[3]).transpose(1, 0)
    tokens = _through(layer, tokens + _through(layer, tokens, "linear"), "tr")
    return tokens.transpose(1, 0).reshape(*x.shape)


def _encoder(layer: PickledLayer, tokens: Node) -> Node:
    tokens = tokens + _attention(layer.child("ma"), [_through(layer, tokens, role) for role in "qkv"])
    return tokens + _through(layer, tokens, "fc1", "fc2")


def _attention(layer: PickledLayer, inputs: list[Node]) -> Node:
    """`torch.nn.MultiheadAttention` on queries, keys and values of shape tokens x width."""
    layer.require("batch_first", False)
    layer.require("add_zero_attn", False)
    (count, width), heads = inputs[0].shape, layer.setting("num_heads")
    projections = zip(
        inputs, layer.weight("in_proj_weight").chunk(3), layer.weight("in_proj_bias").chunk(3), strict=True
    )
    queries, keys, values = (
        apply("Gemm", *projection, transB=1).reshape(count, heads, width // heads) for projection in projections
    )
    similarity = (queries * torch.tensor((width // heads) ** -0.5)).transpose(1, 0, 2) @ keys.transpose(1, 2, 0)
    mixed = apply("Softmax", similarity) @ values.transpose(1, 0, 2)
    merge = layer.child("out_proj")  # a Linear, under a name that changes with PyTorch's version
    merged = TORCH_LAYERS["Linear"](merge, mixed.transpose(1, 0, 2).reshape(count, width))
    merge.finish()
    layer.finish()
    return merged


def _acon(layer: PickledLayer, x: Node, sharpness: Node | torch.Tensor) -> Node:
    """A smooth maximum of two learnt slopes."""
    upper, lower = layer.weight("p1"), layer.weight("p2")
    gap = x * (upper - lower)
    return gap * apply("Sigmoid", gap * sharpness) + x * lower


def _meta_acon(layer: PickledLayer, x: Node) -> Node:
    return _acon(layer, x, apply("Sigmoid", _through(layer, apply("GlobalAveragePool", x), "fc1", "fc2")))


def _classifier(layer: PickledLayer, x: Node) -> Node:
    return _through(layer, apply("Flatten", _through(layer, x, "conv", "pool")), "drop", "linear")


_TORCH_LAYERS = TORCH_LAYERS | {"Sequential": _in_series}
_BLOCKS: dict[str, Translation] = {
    **dict.fromkeys(("Conv", "DWConv"), _convolution_unit),
    **dict.fromkeys(("Bottleneck", "CrossConv"), _residual_pair),
    **dict.fromkeys(("C3", "C3x", "C3TR", "C3SPP", "C3Ghost"), _cross_stage),
    "BottleneckCSP": _cross_stage_with_shared_norm,
    "Classify": _classifier,
    "Contract": lambda layer, x: apply("SpaceToDepth", x, blocksize=layer.setting("gain")),
    "DWConvTranspose2d": transposed_convolution,
    "Expand": lambda layer, x: apply("DepthToSpace", x, blocksize=layer.setting("gain")),
    "Focus": _focus,
    "GhostBottleneck": lambda layer, x: _through(layer, x, "conv") + _through(layer, x, "shortcut"),
    "GhostConv": _ghost_features,
    "MixConv2d": _mixed_kernels,
    "SPP": _parallel_pyramid,
    "SPPF": _serial_pyramid,
    "TransformerBlock": _transformer,
    "TransformerLayer": _encoder,
    # Activations
    **{name: TORCH_LAYERS[name] for name in ("SiLU", "Hardswish", "Mish")},
    "MemoryEfficientMish": TORCH_LAYERS["Mish"],
    "AconC": lambda layer, x: _acon(layer, x, layer.weight("beta")),
    "FReLU": lambda layer, x: apply("Max", x, _through(layer, x, "conv", "bn")),
    "MetaAconC": _meta_acon,
}
