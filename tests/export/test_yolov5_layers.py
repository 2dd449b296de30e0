import pytest
import torch
from torch import nn
from yolov5_checkpoints import assert_equivalent, block, c3, conv, focus, save_model, tiny_detector

from edge_export.checkpoints.yolov5 import load_yolov5
from edge_export.convert.graphs import attribute
from edge_export.source import ExportError


def plain(inputs, outputs, kernel=1, groups=1):
    return nn.Conv2d(inputs, outputs, kernel, 1, kernel // 2, groups=groups, bias=False)


def pyramid(width, *kernels):
    pools = nn.ModuleList(nn.MaxPool2d(kernel, 1, kernel // 2) for kernel in kernels)
    return block("SPP", cv1=conv(width, 4), cv2=conv(4 * (len(kernels) + 1), width), m=pools)


def csp():
    inner = block("Bottleneck", cv1=conv(8, 8), cv2=conv(8, 8, 3), add=False)
    convolutions = {"cv1": conv(16, 8), "cv2": plain(16, 8), "cv3": plain(8, 8), "cv4": conv(16, 16)}
    return block("BottleneckCSP", **convolutions, bn=nn.BatchNorm2d(16), act=nn.LeakyReLU(0.1), m=inner)


def ghost():
    features = block("GhostConv", cv1=conv(8, 4), cv2=conv(4, 4, 5, groups=4, name="DWConv"))
    return block("GhostBottleneck", conv=nn.Sequential(features, nn.Identity()), shortcut=nn.Identity())


def transformer():
    linears = {name: nn.Linear(8, 8, bias=False) for name in ("q", "k", "v", "fc1", "fc2")}
    for name in "qk":
        linears[name].weight.data *= 4  # so that attention is far from uniform
    encoder = block("TransformerLayer", **linears, ma=nn.MultiheadAttention(8, 2))
    return block("TransformerBlock", conv=None, linear=nn.Linear(8, 8), tr=nn.Sequential(encoder))


def mixed(first_form):
    kernels = nn.ModuleList(plain(16, 8, kernel, groups=1 if first_form else 8) for kernel in (1, 3))
    act = nn.LeakyReLU(0.1) if first_form else nn.SiLU()
    return block("MixConv2d", "models.experimental", m=kernels, bn=nn.BatchNorm2d(16), act=act, first_form=first_form)


def activation(name, *weights, **parts):
    slopes = {weight: nn.Parameter(torch.randn(1, 16, 1, 1)) for weight in weights}
    return block(name, "utils.activations", **slopes, **parts)


def down_and(*layers):
    return nn.Sequential(nn.MaxPool2d(2), *layers)


LAYERS = {
    "BottleneckCSP": csp,
    "C3x": lambda: c3(16, block("CrossConv", cv1=conv(8, 8, (1, 3)), cv2=conv(8, 8, (3, 1)), add=True), "C3x"),
    "C3TR": lambda: c3(16, transformer(), "C3TR"),
    "C3SPP": lambda: c3(16, pyramid(8, 5, 9, 13), "C3SPP"),
    "C3Ghost": lambda: c3(16, ghost(), "C3Ghost"),
    "SPP, uneven": lambda: pyramid(16, 3, 9, 5),
    "MixConv2d": lambda: mixed(first_form=False),
    "MixConv2d, first form": lambda: mixed(first_form=True),
    "Contract": lambda: nn.Sequential(block("Contract", gain=2), conv(64, 16), nn.Upsample(scale_factor=2)),
    "Expand": lambda: down_and(conv(16, 64), block("Expand", gain=2)),
    "transposed": lambda: down_and(nn.ConvTranspose2d(16, 16, 3, 2, 1, 1, groups=4), nn.BatchNorm2d(16)),
    "bilinear": lambda: down_and(nn.Upsample(scale_factor=2, mode="bilinear")),
    "bilinear, aligned": lambda: down_and(nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)),
    "padded pool": lambda: nn.Sequential(nn.ZeroPad2d((0, 1, 1, 0)), nn.MaxPool2d(2, 1)),
    "lone BatchNorm2d": lambda: nn.BatchNorm2d(16),
    "dilated": lambda: nn.Conv2d(16, 16, 3, padding=2, dilation=2),
    "FReLU": lambda: activation("FReLU", conv=plain(16, 16, 3, groups=16), bn=nn.BatchNorm2d(16)),
    "AconC": lambda: activation("AconC", "p1", "p2", "beta"),
    "MetaAconC": lambda: activation("MetaAconC", "p1", "p2", fc1=nn.Conv2d(16, 4, 1), fc2=nn.Conv2d(4, 16, 1)),
    "YOLOv5's Hardswish": lambda: activation("Hardswish"),
    "MemoryEfficientMish": lambda: activation("MemoryEfficientMish"),
    **{act.__name__: act for act in (nn.Hardswish, nn.Mish, nn.ReLU, nn.ReLU6, nn.PReLU, nn.ELU, nn.GELU, nn.Tanh)},
}


@pytest.fixture
def load(tmp_path):
    return lambda model: load_yolov5(save_model(tmp_path / "best.pt", model), (64, 96))


def nodes(source, operator):
    return [node for node in source.graph.graph.node if node.op_type == operator]


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_computes_what_pytorch_does(load, name):
    torch.manual_seed(0)
    model = tiny_detector(middle=LAYERS[name]())
    source = load(model)
    assert_equivalent(source, model)
    assert not nodes(source, "BatchNormalization")


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (1, 1), (3, 2)])
def test_focus_becomes_one_convolution(load, channels, groups):
    model = tiny_detector(channels=channels, stem=focus(channels, groups))
    source = load(model)
    assert_equivalent(source, model)
    first = source.graph.graph.node[0]
    assert (first.op_type, attribute(first, "kernel_shape"), attribute(first, "strides")) == ("Conv", [6, 6], [2, 2])
    assert source.preprocess.channels == source.normalisation.channels == channels


def test_wide_pools_become_a_chain_of_narrow_ones(load):
    source = load(tiny_detector(middle=pyramid(16, 5, 9, 13)))
    assert [attribute(node, "kernel_shape") for node in nodes(source, "MaxPool")] == [[5, 5]] * 6


def test_a_norm_over_two_convolutions_is_folded_into_both(load):
    source = load(tiny_detector(middle=csp()))
    assert len(nodes(source, "Mul")) == len(nodes(source, "Sigmoid"))


def with_extra(layer, **parts):
    for name, part in parts.items():
        setattr(layer, name, part)
    return layer


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (lambda: block("CBAM", gate=plain(16, 1)), r"model\.3 \(models\.common\.CBAM\).*not a layer of YOLOv5"),
        (lambda: conv(16, 16, act=nn.Softsign()), r"model\.3\.act .*Softsign"),
        (lambda: with_extra(c3(16), attention=nn.Identity()), r"model\.3 .*has attention"),
        (lambda: with_extra(c3(16), gamma=nn.Parameter(torch.ones(1))), "has gamma"),
        (lambda: with_extra(plain(16, 16), mask=torch.ones(1)), "has mask"),
        (lambda: block("Conv2d", "quantisation.layers"), r"quantisation\.layers\.Conv2d"),
        (lambda: block("Conv", conv=plain(16, 16)), "lacks the standard layer's act"),
        (lambda: nn.Conv2d(16, 16, 3, padding=1, padding_mode="reflect"), "padding_mode is 'reflect'"),
        (lambda: down_and(nn.Upsample(scale_factor=2, mode="bicubic")), "mode is 'bicubic'"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(load, middle, cause):
    with pytest.raises(ExportError, match=cause):
        load(tiny_detector(middle=middle()))


@pytest.mark.parametrize(
    ("index", "parts", "cause"),
    [
        (7, {"w": nn.Parameter(torch.ones(2))}, r"Concat.*has w"),
        (9, {"ia": nn.Identity()}, r"Detect.*has ia"),
        (9, {"nc": 3}, "where YOLOv5's head gives"),
        (2, {"f": 5}, "do not all come before it"),
        (2, {"conv": plain(5, 16)}, r"model\.2\.conv .*do not fit"),
        (2, {"conv": with_extra(plain(16, 16), bias=nn.Parameter(torch.full((16,), torch.nan)))}, "holds NaN"),
    ],
)
def test_an_altered_network_is_refused(load, index, parts, cause):
    model = tiny_detector()
    with_extra(model.model[index], **parts)
    with pytest.raises(ExportError, match=cause):
        load(model)
