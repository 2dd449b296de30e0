"""Which layers the FP16 graph leaves in FP32."""

import numpy as np
import onnx
import pytest

from edge_export.convert import half


@pytest.mark.parametrize(("terms", "wanted"), [(12544, onnx.TensorProto.FLOAT16), (57600, onnx.TensorProto.FLOAT)])
def test_a_very_long_sum_stays_in_fp32(terms, wanted):
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["" : 18]>
        dense (float[1,{terms}] values) => (float[1,2] out) {{ out = Gemm <transB = 1> (values, weights) }}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((2, terms), 1e-3, np.float32), "weights"))
    halved = half.to_half(model, [{"values": np.ones((1, terms), np.float32)}])
    assert [weights.data_type for weights in halved.graph.initializer] == [wanted]
