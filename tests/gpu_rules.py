"""What TensorRT 10.3 takes with fixed shapes and no plugin. TensorRT-RTX, which the tests build with, takes more."""

import onnx

from edge.bundle import Bundle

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


def nodes_of(graph):
    for node in graph.node:
        yield node
        for setting in node.attribute:
            yield from nodes_of(setting.g)


def assert_tensorrt_takes(model):
    """Takes an ONNX model, or a bundle's path."""
    if not isinstance(model, onnx.ModelProto):
        bundle = Bundle.open(model)
        for precision in {"f32", "fp16"} & set(bundle.manifest.graphs):
            assert_tensorrt_takes(onnx.load_from_string(bundle.graph(precision)))
        return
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
