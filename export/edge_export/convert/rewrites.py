"""Rewrites that leave a graph's results as they are and make it faster. The parity gate checks them all."""

import copy

import numpy as np
import onnx
from numpy.typing import NDArray

from edge_export.convert.graphs import Editor, attribute, make_node

_THIN = (1, 3)
"""The channels of an image."""


def streamline(model: onnx.ModelProto) -> onnx.ModelProto:
    """The rewrites that suit every precision."""
    editor = Editor(model)
    _fold_batch_norms(editor)
    _steady_frame_norms(editor)
    _pair_columns(editor)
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


def _steady_frame_norms(editor: Editor) -> None:
    """A plain layer norm over a whole frame becomes an instance norm.

    ONNX Runtime 1.23, the last for Python 3.10, loses a long layer norm's variance in rounding and can give NaN.
    """
    for norm in list(editor.nodes):
        shape = editor.shapes.get(norm.input[0], []) if norm.op_type == "LayerNormalization" else []
        if len(shape) != 4 or shape[0] != 1 or attribute(norm, "axis", -1) not in (1, -3):
            continue
        terms = [editor.constants.get(name) for name in norm.input[1:] if name]
        if not all(term is not None and (term == plain).all() for term, plain in zip(terms, (1, 0), strict=False)):
            continue
        flat, even = editor.fresh_name("frame"), editor.fresh_name("frame.even")
        gain, shift = (editor.constant("frame.term", np.full(1, plain, np.float32)) for plain in (1, 0))
        sizes = [editor.constant("frame.shape", np.array(to, np.int64)) for to in ([1, 1, -1, shape[3]], shape)]
        steps = [
            make_node("Reshape", [norm.input[0], sizes[0]], flat),
            make_node("InstanceNormalization", [flat, gain, shift], even, epsilon=attribute(norm, "epsilon", 1e-5)),
            make_node("Reshape", [even, sizes[1]], norm.output[0]),
        ]
        _replace(editor, norm, steps)


def _pair_columns(editor: Editor) -> None:
    """Shows a strided first layer two neighbouring pixels as one with twice the channels.

    That is the same memory, and convolution kernels are slow on one or three channels.
    """
    producers = editor.producers()
    for conv in list(editor.nodes):
        weights, shape = editor.weights(conv), editor.shapes.get(conv.input[0], []) if conv.input else []
        if not weights or len(shape) != 4 or shape[1] not in _THIN or shape[3] % 2 or not _is_plain(conv):
            continue
        (down, across), (top, left, bottom, right) = attribute(conv, "strides", [1, 1]), _pads(conv)
        if across % 2:
            continue
        kernel, (batch, channels, height, width) = weights[0], shape
        columns = (width + left + right - kernel.shape[3]) // across + 1
        kernel = np.pad(kernel, [(0, 0)] * 3 + [(left % 2, (left + kernel.shape[3]) % 2)])
        filters, _, rows, span = kernel.shape
        kernel = kernel.reshape(filters, channels, rows, span // 2, 2).transpose(0, 4, 1, 2, 3)
        left += left % 2
        right = max(0, (columns - 1) * across + span - left - width)
        if (width + left + right - span) // across + 1 != columns:
            continue
        steps = []
        interleaved, source = conv.input[0], producers.get(conv.input[0])
        if source and source.op_type == "Transpose" and attribute(source, "perm") == [0, 3, 1, 2]:
            interleaved = source.input[0]
        elif channels == 3:
            interleaved = editor.fresh_name("interleaved")
            steps.append(make_node("Transpose", [conv.input[0]], interleaved, perm=[0, 2, 3, 1]))
        paired, planar = editor.fresh_name("paired"), editor.fresh_name("paired.planar")
        paired_shape = editor.constant("paired.shape", np.array([batch, height, width // 2, 2 * channels], np.int64))
        paired_kernel = editor.constant("paired.kernel", kernel.reshape(filters, 2 * channels, rows, span // 2))
        geometry = {"strides": [down, across // 2], "pads": [top, left // 2, bottom, right // 2]}
        steps += [
            make_node("Reshape", [interleaved, paired_shape], paired),
            make_node("Transpose", [paired], planar, perm=[0, 3, 1, 2]),
            make_node(
                "Conv",
                [planar, paired_kernel, *conv.input[2:]],
                conv.output[0],
                kernel_shape=[rows, span // 2],
                **geometry,
            ),
        ]
        _replace(editor, conv, steps)


def streamline_floats(model: onnx.ModelProto) -> onnx.ModelProto:
    """The rewrites for a CPU at f32 or bf16. Not for INT8, where each partial sum would be rounded."""
    editor = Editor(model)
    _split_concatenations(editor)
    _interpolate_by_matrices(editor)
    _pair_columns(editor)
    return editor.finish()


def _interpolate_by_matrices(editor: Editor) -> None:
    """OpenVINO's bilinear upsampling works across channels, so it is slow on one or three."""
    for resize in list(editor.nodes):
        if resize.op_type != "Resize" or attribute(resize, "mode") != b"linear":
            continue
        coarse, fine = (editor.shapes.get(name, []) for name in (resize.input[0], resize.output[0]))
        rule = attribute(resize, "coordinate_transformation_mode", b"half_pixel")
        if len(coarse) != 4 or coarse[1] not in _THIN or fine[:2] != coarse[:2] or not rule.endswith(b"half_pixel"):
            continue
        if not all(0 < few < many and many % few == 0 for few, many in zip(coarse[2:], fine[2:], strict=True)):
            continue
        down, across = map(_linear_weights, coarse[2:], fine[2:])
        tall = editor.fresh_name("upsampled.rows")
        steps = [
            make_node("MatMul", [editor.constant("upsampled.down", down.T.copy()), resize.input[0]], tall),
            make_node("MatMul", [tall, editor.constant("upsampled.across", across)], resize.output[0]),
        ]
        _replace(editor, resize, steps)


def _linear_weights(few: int, many: int) -> NDArray[np.float32]:
    """For each of the few samples, its share in each of the many."""
    places = ((np.arange(many) + 0.5) * few / many - 0.5).clip(0, few - 1)
    return np.array((1 - np.abs(places - np.arange(few)[:, None])).clip(0), np.float32)


def _split_concatenations(editor: Editor) -> None:
    """A convolution of two joined tensors becomes the sum of two, where that costs less than joining them.

    A 1x1 convolution then runs before an upsampling, not after.
    """
    producers = editor.producers()
    for conv in list(editor.nodes):
        weights, join = editor.weights(conv), producers.get(conv.input[0]) if conv.input else None
        if not (weights and join and join.op_type == "Concat" and attribute(join, "axis") == 1):
            continue
        (kernel, bias), first_shape = weights, editor.shapes.get(join.input[0], [])
        pointwise = kernel.shape[2:] == (1, 1) and not any(_pads(conv)) and attribute(conv, "strides") in (None, [1, 1])
        if len(join.input) != 2 or len(first_shape) != 4 or not first_shape[1]:
            continue
        if not pointwise and not (first_shape[1] in _THIN and kernel.shape[1] == 2 * first_shape[1]):
            continue
        geometry = {item.name: attribute(conv, item.name) for item in conv.attribute}
        kernels = [editor.constant("part.kernel", part) for part in np.split(kernel, [first_shape[1]], axis=1)]
        first, second = editor.fresh_name("part"), editor.fresh_name("part")
        resize = producers.get(join.input[0])
        if pointwise and resize and _is_upsampling(resize):
            coarse = editor.fresh_name("part.coarse")
            moved = copy.deepcopy(resize)
            moved.input[0], moved.output[0] = coarse, first
            steps = [make_node("Conv", [resize.input[0], kernels[0]], coarse, **geometry), moved]
        else:
            steps = [make_node("Conv", [join.input[0], kernels[0]], first, **geometry)]
        steps += [
            make_node("Conv", [join.input[1], kernels[1], editor.constant("part.bias", bias)], second, **geometry),
            make_node("Add", [second, first], conv.output[0]),
        ]
        _replace(editor, conv, steps)


def _is_upsampling(node: onnx.NodeProto) -> bool:
    """By scale factors: explicit sizes would name the old number of channels."""
    return node.op_type == "Resize" and attribute(node, "mode", b"nearest") == b"nearest" and not any(node.input[3:])


def _replace(editor: Editor, node: onnx.NodeProto, steps: list[onnx.NodeProto]) -> None:
    position = editor.nodes.index(node)
    editor.nodes[position : position + 1] = steps


def _pads(conv: onnx.NodeProto) -> list[int]:
    return list(attribute(conv, "pads", [0] * 4))


def _is_plain(conv: onnx.NodeProto) -> bool:
    return attribute(conv, "auto_pad", b"NOTSET") == b"NOTSET" and set(attribute(conv, "dilations", [1])) == {1}
