"""A network as elementary operations, which PyTorch can run and which are written to ONNX one for one.

Operations have ONNX's names and attributes. Writing them directly takes milliseconds, where tracing takes many
seconds, and leaves no shape arithmetic for a back end to clean up.
"""

import graphlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.nn import functional

from edge_export.convert.tracing import OPSET
from edge_export.source import Floats

IR_VERSION = 10


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    kind: str
    shape: tuple[int, ...]
    inputs: tuple[Any, ...] = ()
    """Each is a Node, a constant Tensor, or None for one left out."""
    attributes: dict[str, Any] = field(default_factory=dict)

    def __add__(self, other: "Node | Tensor") -> "Node":
        return apply("Add", self, other)

    def __mul__(self, other: "Node | Tensor") -> "Node":
        return apply("Mul", self, other)

    def __matmul__(self, other: "Node | Tensor") -> "Node":
        return apply("MatMul", self, other)

    def reshape(self, *shape: int) -> "Node":
        return apply("Reshape", self, torch.tensor(shape))

    def transpose(self, *axes: int) -> "Node":
        return apply("Transpose", self, perm=axes)


def apply(kind: str, *inputs: Node | Tensor | None, **attributes: Any) -> Node:
    """Runs the operation once, to learn its shape and to fail at the layer that does not fit."""
    examples = [torch.zeros(value.shape) if isinstance(value, Node) else value for value in inputs]
    return Node(kind, tuple(_PYTORCH[kind](*examples, **attributes).shape), inputs, attributes)


def concatenate(parts: Sequence[Node]) -> Node:
    return apply("Concat", *parts, axis=1)


def in_order(outputs: Sequence[Node]) -> list[Node]:
    """Every node that the outputs depend on, each after its inputs."""
    sources: dict[Node, list[Node]] = {}
    pending = list(outputs)
    while pending:
        if (node := pending.pop()) not in sources:
            sources[node] = [value for value in node.inputs if isinstance(value, Node)]
            pending += sources[node]
    return list(graphlib.TopologicalSorter(sources).static_order())


def run(outputs: Sequence[Node], image: Floats) -> list[Floats]:
    start, *nodes = in_order(outputs)
    last_reader = {value: node for node in nodes for value in node.inputs if isinstance(value, Node)}
    values = {start: torch.tensor(image)}
    for node in nodes:
        inputs = [values[value] if isinstance(value, Node) else value for value in node.inputs]
        values[node] = _PYTORCH[node.kind](*inputs, **node.attributes)
        values = {held: value for held, value in values.items() if last_reader.get(held) is not node}
    return [values[output].contiguous().numpy() for output in outputs]


def write_onnx(outputs: Sequence[Node]) -> onnx.ModelProto:
    start, *nodes = in_order(outputs)
    names = {start: "images"} | {node: f"{node.kind}_{index}" for index, node in enumerate(nodes)}
    graph = onnx.GraphProto(name="yolov5")

    def name_of(value: Node | Tensor | None, constant_name: str) -> str:
        if isinstance(value, Tensor):
            graph.initializer.append(onnx.numpy_helper.from_array(value.numpy(), constant_name))
            return constant_name
        return "" if value is None else names[value]

    for node in nodes:
        inputs = [name_of(value, f"{names[node]}.{slot}") for slot, value in enumerate(node.inputs)]
        graph.node.append(onnx.helper.make_node(node.kind, inputs, [names[node]], names[node], **node.attributes))
    inner = [node for node in nodes if node not in outputs]
    for ports, members in ((graph.input, [start]), (graph.output, outputs), (graph.value_info, inner)):
        ports.extend(onnx.helper.make_tensor_value_info(names[n], onnx.TensorProto.FLOAT, n.shape) for n in members)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def pixel_phases(image: Tensor) -> Tensor:
    """The four pixels of each 2x2 block as channels, column by column: what a Focus layer convolves."""
    return torch.cat([image[:, :, row::2, column::2] for column in (0, 1) for row in (0, 1)], dim=1)


def _swap_channel_factors(x: Tensor, outer: int) -> Tensor:
    # PyTorch's pixel shuffle keeps a block's pixels together; ONNX keeps a pixel's channels together.
    return torch.unflatten(x, 1, (outer, -1)).transpose(1, 2).flatten(1, 2)


def _resize(
    x: Tensor, region: None, scales: Tensor, mode: str, coordinate_transformation_mode: str, **_: str
) -> Tensor:
    if mode == "nearest":
        return functional.interpolate(x, scale_factor=scales[2:].tolist())
    corners = coordinate_transformation_mode == "align_corners"
    return functional.interpolate(x, scale_factor=scales[2:].tolist(), mode="bilinear", align_corners=corners)


_PYTORCH: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "BatchNormalization": lambda x, gain, bias, mean, variance, epsilon: functional.batch_norm(
        x, mean, variance, gain, bias, eps=epsilon
    ),
    "Clip": torch.clamp,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": lambda x, weight, bias, kernel_shape, strides, pads, dilations, group: functional.conv2d(
        x, weight, bias, strides, pads[:2], dilations, group
    ),
    "ConvTranspose": lambda x, weight, bias, kernel_shape, strides, pads, dilations, group, output_padding: (
        functional.conv_transpose2d(x, weight, bias, strides, pads[:2], output_padding, group, dilations)
    ),
    "DepthToSpace": lambda x, blocksize: functional.pixel_shuffle(_swap_channel_factors(x, blocksize**2), blocksize),
    "Elu": functional.elu,
    "Erf": torch.erf,
    "Flatten": lambda x: x.flatten(1),
    "Gemm": lambda x, weight, bias, transB: functional.linear(x, weight, bias),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSwish": functional.hardswish,
    "LeakyRelu": lambda x, alpha: functional.leaky_relu(x, alpha),
    "MatMul": torch.matmul,
    "Max": torch.maximum,
    "MaxPool": lambda x, kernel_shape, strides, pads, ceil_mode: functional.max_pool2d(
        x, kernel_shape, strides, pads[:2], ceil_mode=bool(ceil_mode)
    ),
    "Mul": torch.mul,
    "Pad": lambda x, pads: functional.pad(x, pads[[3, 7, 2, 6]].tolist()),
    "PixelPhases": pixel_phases,  # not an ONNX operator: folding always removes it
    "PRelu": lambda x, slopes: functional.prelu(x, slopes.flatten()),
    "Relu": torch.relu,
    "Reshape": lambda x, shape: x.reshape(shape.tolist()),
    "Resize": _resize,
    "Sigmoid": torch.sigmoid,
    "Softmax": lambda x: x.softmax(-1),
    "Softplus": functional.softplus,
    "SpaceToDepth": lambda x, blocksize: _swap_channel_factors(functional.pixel_unshuffle(x, blocksize), x.shape[1]),
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm: x.permute(perm),
}
