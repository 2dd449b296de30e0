"""Exact rewrites that make the graph cheaper to run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from edge_export.models.yolov5.graph import Node, in_order

_CONVOLUTIONS = ("Conv", "ConvTranspose")


def fold(outputs: Sequence[Node]) -> list[Node]:
    """The outputs of an equivalent graph. The given one is left as it is."""
    folded: dict[Node, Node] = {}
    for node in in_order(outputs):
        rewired = replace(node, inputs=tuple(folded[v] if isinstance(v, Node) else v for v in node.inputs))
        folded[node] = _RULES[node.kind](rewired) if node.kind in _RULES else rewired
    return [folded[output] for output in outputs]


def widen_over_phases(weight: Tensor, attributes: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
    """Turns a convolution of `pixel_phases(image)` into one of the image, with twice the kernel and stride."""
    groups = attributes["group"]
    filters, _, rows, columns = weight.shape
    dense = torch.einsum("gfcyx,gh->gfhcyx", torch.unflatten(weight, 0, (groups, -1)), torch.eye(groups))
    by_phase = dense.reshape(filters, 2, 2, -1, rows, columns)  # filter, column phase, row phase, channel, y, x
    wide = by_phase.permute(0, 3, 4, 2, 5, 1).reshape(filters, -1, 2 * rows, 2 * columns)
    doubled = {key: [2 * value for value in attributes[key]] for key in ("strides", "pads")}
    return wide, {**doubled, "kernel_shape": [2 * rows, 2 * columns], "dilations": [1, 1], "group": 1}


def _absorb_phases(convolution: Node) -> Node:
    source, weight, bias = convolution.inputs
    if source.kind != "PixelPhases":
        return convolution
    weight, attributes = widen_over_phases(weight, convolution.attributes)
    return replace(convolution, inputs=(source.inputs[0], weight, bias), attributes=attributes)


def _absorb_normalisation(norm: Node) -> Node:
    source, *statistics = norm.inputs
    gain, bias, mean, variance = (values.double() for values in statistics)
    scale = gain / (variance + norm.attributes["epsilon"]).sqrt()
    return _scaled(source, scale, bias - mean * scale)


def _scaled(node: Node, scale: Tensor, shift: Tensor) -> Node:
    """`node * scale + shift` per channel, inside the convolutions that produce it where there are any."""
    if node.kind == "Concat" and all(part.kind in _CONVOLUTIONS for part in node.inputs):
        widths = [part.shape[1] for part in node.inputs]
        parts = map(_scaled, node.inputs, torch.split(scale, widths), torch.split(shift, widths))
        return replace(node, inputs=tuple(parts))
    if node.kind not in _CONVOLUTIONS:
        return node * scale.float().view(1, -1, 1, 1) + shift.float().view(1, -1, 1, 1)
    source, weight, bias = node.inputs
    if node.kind == "Conv":
        weight = weight * scale.view(-1, 1, 1, 1)
    else:
        groups = node.attributes["group"]
        weight = (weight.unflatten(0, (groups, -1)) * scale.view(groups, 1, -1, 1, 1)).flatten(0, 1)
    bias = shift if bias is None else bias * scale + shift
    return replace(node, inputs=(source, weight.float(), bias.float()))


def _chain_pools(concatenation: Node) -> Node:
    """A wide maximum is a narrow maximum of a narrower one: pools of 5, 9 and 13 become three of 5."""
    originals = concatenation.inputs
    parts = list(originals)
    for index in range(1, len(parts)):
        narrow, wide = originals[index - 1 : index + 1]
        if 0 < _reach(narrow) < _reach(wide) and narrow.inputs == wide.inputs:
            attributes = wide.attributes | _centred_window(_reach(wide) - _reach(narrow))
            parts[index] = replace(wide, inputs=(parts[index - 1],), attributes=attributes)
    return replace(concatenation, inputs=tuple(parts))


def _reach(node: Node) -> int:
    """How far a size-preserving square pool looks to each side; 0 for any other node."""
    if node.kind != "MaxPool":
        return 0
    reach: int = node.attributes["pads"][0]
    return reach if _centred_window(reach).items() <= node.attributes.items() else 0


def _centred_window(reach: int) -> dict[str, tuple[int, ...]]:
    return {"kernel_shape": (2 * reach + 1,) * 2, "pads": (reach,) * 4, "strides": (1, 1)}


_RULES = {"Conv": _absorb_phases, "BatchNormalization": _absorb_normalisation, "Concat": _chain_pools}
