"""What a user's network returns, and the operators that made it."""

from collections.abc import Mapping
from typing import Any

import onnx
import torch
from torch import Tensor

from edge_export.convert.graphs import Editor
from edge_export.source import ExportError, first_line

_LARGEST_GUARD = 1e-4
_RESHAPING = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast", "CastLike", "Transpose"}


def tensors_in(result: Any) -> list[Tensor]:
    if isinstance(result, Mapping):
        result = list(result.values())
    return [item for item in (result if isinstance(result, list | tuple) else [result]) if isinstance(item, Tensor)]


def trial_outputs(network: torch.nn.Module, shape: tuple[int, ...]) -> list[Tensor]:
    try:
        with torch.no_grad():
            return tensors_in(network(torch.rand(shape)))
    except Exception as error:  # the user's code
        raise ExportError(
            f"the model does not run on a {'x'.join(map(str, shape))} input: {first_line(error)}; "
            "check --imgsz and --order"
        ) from error


def last_operators(graph: onnx.ModelProto) -> list[str]:
    """From the output backwards along each first input, without reshaping or the adding of one constant number."""
    editor = Editor(graph)
    producers = editor.producers()
    operators: list[str] = []
    name = editor.outputs[0]
    while (node := producers.get(name)) and node.input and len(operators) < 2:
        fixed = [editor.constants[name] for name in node.input if name in editor.constants]
        guard = node.op_type == "Add" and fixed and fixed[0].size == 1 and abs(fixed[0].item()) <= _LARGEST_GUARD
        if node.op_type not in _RESHAPING and not guard:
            operators.append(node.op_type)
        name = next((name for name in node.input if name not in editor.constants), "")
    return operators
