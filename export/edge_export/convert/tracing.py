"""PyTorch modules to ONNX."""

import logging
import unittest.mock
import warnings

import onnx
import onnxscript.optimizer
import torch

from edge_export.source import ExportError, Floats, first_line

OPSET = 18  # the newest that both PyTorch's exporter and TensorRT 10.3 handle well
# Many capsule networks read `tensor.data`, which the exporter cannot trace.
_TRACEABLE_DATA = property(torch.Tensor.detach, vars(torch._C.TensorBase)["data"].__set__)


def to_onnx(module: torch.nn.Module, *input_shapes: tuple[int, ...]) -> onnx.ModelProto:
    """The module as it is: put it in eval mode first."""
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    examples = tuple(torch.zeros(shape) for shape in input_shapes)
    try:
        with warnings.catch_warnings(), unittest.mock.patch.object(torch.Tensor, "data", _TRACEABLE_DATA, create=True):
            warnings.simplefilter("ignore")
            # The exporter's own optimiser deletes `+ 1e-8`, which turns a guarded division into NaN.
            program = torch.onnx.export(module, examples, opset_version=OPSET, optimize=False, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise ExportError(f"PyTorch cannot convert this model to ONNX: {cause}") from error
    assert program is not None
    onnxscript.optimizer.inline(program.model)
    onnxscript.optimizer.fold_constants(program.model, onnx_shape_inference=True, input_size_limit=1 << 26)
    onnxscript.optimizer.remove_unused_nodes(program.model)
    graph: onnx.ModelProto = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with the workstation's paths
    return graph


def run_module(module: torch.nn.Module, *inputs: Floats) -> list[Floats]:
    with torch.inference_mode():
        outputs = module(*map(torch.from_numpy, inputs))
    return [output.contiguous().numpy() for output in ([outputs] if torch.is_tensor(outputs) else outputs)]
