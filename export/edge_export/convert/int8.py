"""Post-training INT8, as an ONNX graph that both CPU back ends run."""

import logging
from collections.abc import Sequence

import onnx

from edge_export.convert.half import Feed


def to_int8(model: onnx.ModelProto, feeds: Sequence[Feed]) -> onnx.ModelProto:
    import nncf  # slow to import, and only --int8 needs it

    nncf.set_log_level(logging.ERROR)
    quantised: onnx.ModelProto = nncf.quantize(
        model, nncf.Dataset(feeds), preset=nncf.QuantizationPreset.MIXED, subset_size=len(feeds)
    )
    return quantised
