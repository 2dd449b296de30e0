"""Rewrites that leave a graph's results as they are and make it faster. The parity gate checks them all."""

import numpy as np
import onnx

from edge_export.convert.graphs import Editor, attribute


def streamline(model: onnx.ModelProto) -> onnx.ModelProto:
    editor = Editor(model)
    _fold_batch_norms(editor)
    return editor.finish()


def _fold_batch_norms(editor: Editor) -> None:
    """Left alone, each would split the FP16 graph with a stretch of FP32."""
    readers = editor.consumers()
    for conv in list(editor.nodes):
        weights, (norm, *others) = editor.weights(conv), readers[conv.output[0]] or [conv]
        if not weights or others or norm.op_type != "BatchNormalization" or conv.output[0] in editor.outputs:
            continue
        if attribute(norm, "training_mode", 0) or not set(norm.input[1:]) <= editor.constants.keys():
            continue
        (kernel, bias), (gain, shift, mean, variance) = weights, (editor.constants[name] for name in norm.input[1:])
        gain = gain / np.sqrt(variance + np.float32(attribute(norm, "epsilon", 1e-5)))
        conv.input[1:] = [
            editor.constant("folded.kernel", (kernel.T * gain).T),
            editor.constant("folded.bias", (bias - mean) * gain + shift),
        ]
        conv.output[0] = norm.output[0]
        editor.nodes.remove(norm)
