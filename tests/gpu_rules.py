"""What the back ends on a GPU take, as far as it can be told without one."""

import tempfile
from pathlib import Path

import onnx
from cuda_stubs import PACKAGE, run_over_stubs

from edge.bundle import Bundle

# TensorRT 10.3 with fixed shapes and no plugin. TensorRT-RTX, which the tests build with, takes more.
OPSETS = range(9, 21)
OPERATORS = set(
    """Abs Add And ArgMax AveragePool BatchNormalization Cast Ceil Clip Concat Constant ConstantOfShape Conv
    ConvTranspose CumSum DepthToSpace Div Elu Equal Erf Exp Expand Flatten Floor Gather GatherElements GatherND Gemm
    GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample HardSigmoid HardSwish Identity
    InstanceNormalization LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax Loop MatMul Max MaxPool Min Mod
    Mul Neg Not Or Pad Pow PRelu Range Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare Relu
    Reshape Resize Round Shape Sigmoid Sign Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh Tile
    TopK Transpose Unsqueeze Where""".split()  # noqa: SIM905
)


OPENING = """
import sys, onnx
from edge.backends.onnxruntime_cuda import open_session
from edge.gpu.runner import why_not_capturable

for path in sys.argv[1:]:
    graph = open(path, "rb").read()
    for layout in ("NCHW", "NHWC"):
        open_session(graph, 1, layout, captures=not why_not_capturable(onnx.load_from_string(graph).graph))
"""


def assert_gpus_take(model):
    """Takes an ONNX model, or a bundle's path."""
    if isinstance(model, onnx.ModelProto):
        graphs = [model.SerializeToString()]
    else:
        bundle = Bundle.open(model)
        graphs = [bundle.graph(precision) for precision in {"f32", "fp16"} & set(bundle.manifest.graphs)]
    for graph in graphs:
        assert_tensorrt_takes(onnx.load_from_string(graph))
    if PACKAGE.exists():  # test_onnxruntime_gpu.py reports its absence, and the rest of this test still runs
        assert_the_cuda_provider_takes(graphs)


def assert_the_cuda_provider_takes(graphs):
    """Whole, in both layouts, and as a CUDA graph unless it has a loop."""
    with tempfile.TemporaryDirectory() as folder:
        for index, graph in enumerate(graphs):
            Path(folder, f"{index}.onnx").write_bytes(graph)
        run_over_stubs(OPENING, *Path(folder).iterdir())


def nodes_of(graph):
    for node in graph.node:
        yield node
        for setting in node.attribute:
            yield from nodes_of(setting.g)


def assert_tensorrt_takes(model):
    assert all(opset.version in OPSETS for opset in model.opset_import if not opset.domain)
    assert not (unknown := {node.op_type for node in nodes_of(model.graph)} - OPERATORS), unknown
    uint8_inputs = {
        port.name for port in model.graph.input if port.type.tensor_type.elem_type == onnx.TensorProto.UINT8
    }
    for node in nodes_of(model.graph):
        settings = {setting.name: onnx.helper.get_attribute_value(setting) for setting in node.attribute}
        assert not node.domain, node
        assert node.op_type == "Cast" or uint8_inputs.isdisjoint(node.input), node
        if node.op_type == "Resize":
            assert settings.get("mode") != b"cubic", node
            assert not settings.get("antialias"), node
        if node.op_type == "MaxPool":
            assert (len(node.output), set(settings.get("dilations", [1]))) == (1, {1}), node
