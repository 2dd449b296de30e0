"""Reduces whatever a user's classifier returns to one value per label, and works out what the values mean."""

import functools
from collections.abc import Mapping
from typing import Any

import onnx
import torch
from torch import Tensor

from edge.imaging.preprocess import Preprocess
from edge.tasks.classify import Classify, Scores
from edge_export.convert.tracing import run_module, to_onnx
from edge_export.source import ExportError, Normalisation, Source, first_line

_RESHAPING = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast", "CastLike", "Transpose"}
_MEANING_OF_LAST_OPERATOR: dict[str, Scores] = {
    **dict.fromkeys(("Gemm", "MatMul", "Add", "Conv", "LogSoftmax", "BatchNormalization"), "logits"),
    **dict.fromkeys(("Softmax", "Sigmoid"), "probabilities"),
    **dict.fromkeys(("ReduceL2", "Sqrt", "Pow"), "lengths"),
}


class _PerLabel(torch.nn.Module):
    """One output of the network as a row, with capsule vectors reduced to their lengths."""

    def __init__(self, network: torch.nn.Module, index: int) -> None:
        super().__init__()
        self.network, self.index = network, index
        self.complete_pair: Scores | None = None
        self.training = False  # not eval(), which a torch.export module refuses

    def forward(self, pixels: Tensor) -> Tensor:
        values = _tensors_in(self.network(pixels))[self.index].squeeze()
        row = (torch.linalg.vector_norm(values, dim=1) if values.ndim == 2 else values).reshape(1, -1)
        if self.complete_pair:
            return torch.cat([row * 0 if self.complete_pair == "logits" else 1 - row, row], dim=1)
        return row


def _tensors_in(result: Any) -> list[Tensor]:
    if isinstance(result, Mapping):
        result = list(result.values())
    return [item for item in (result if isinstance(result, list | tuple) else [result]) if isinstance(item, Tensor)]


def classifier_source(
    network: torch.nn.Module,
    spec: Preprocess,
    normalisation: Normalisation,
    labels: tuple[str, ...],
    good: tuple[str, ...],
    output_index: int | None,
    scores: Scores | None,
) -> Source:
    """A single output value with two labels is taken to speak for the second."""
    shape = (1, normalisation.channels, spec.height, spec.width)
    try:
        with torch.no_grad():
            shapes = [list(output.squeeze().shape) for output in _tensors_in(network(torch.rand(shape)))]
    except Exception as error:  # the user's code
        raise ExportError(
            f"the model does not run on a {'x'.join(map(str, shape))} input: {first_line(error)}; "
            "check --imgsz and --order"
        ) from error
    index = _choose_output(shapes, len(labels), output_index)
    module = _PerLabel(network, index)
    graph = to_onnx(module, shape)
    scores = scores or _meaning(graph)
    if not shapes[index]:
        module.complete_pair = scores
        graph = to_onnx(module, shape)
    task = Classify(labels=labels, good=good, threshold=0.5, scores=scores)
    origin = {"format": "pytorch", "output": str(index)}
    return Source(graph, functools.partial(run_module, module), task, spec, normalisation, origin)


def _choose_output(shapes: list[list[int]], labels: int, named: int | None) -> int:
    fitting = [index for index, shape in enumerate(shapes) if shape[:1] == [labels] and len(shape) <= 2]
    fitting = fitting or [index for index, shape in enumerate(shapes) if not shape and labels == 2]
    if named is not None:
        fitting = [index for index in fitting if index == named]
    if not fitting:
        chosen = "none of them" if named is None else f"number {named} does not"
        raise ExportError(f"the model's outputs have shapes {shapes}; {chosen} fits {labels} labels")
    # Capsule networks often return their vectors and, further on, the one-hot mask made from them.
    vectors = [index for index in fitting if len(shapes[index]) == 2]
    if len(vectors or fitting) > 1:
        raise ExportError(f"outputs {fitting} could each hold the class scores; choose with --output-index")
    return (vectors or fitting)[0]


def _meaning(graph: onnx.ModelProto) -> Scores:
    producers = {name: node for node in graph.graph.node for name in node.output}
    node = producers.get(graph.graph.output[0].name)
    while node is not None and node.op_type in _RESHAPING:
        node = producers.get(node.input[0])
    if node is None or node.op_type not in _MEANING_OF_LAST_OPERATOR:
        raise ExportError("cannot tell what the model's outputs are; say with --scores logits|probabilities|lengths")
    return _MEANING_OF_LAST_OPERATOR[node.op_type]
