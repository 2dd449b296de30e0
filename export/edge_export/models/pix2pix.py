"""The ResNet and U-Net generators of the widely used CycleGAN and pix2pix code, rebuilt from a state dict alone.

The order of the keys' numbers is the order of the layers, whatever dropout or padding has shifted them by.
"""

import re
from collections.abc import Mapping
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_export.source import ExportError, on_one_line

State = Mapping[str, Tensor]
_KEY = re.compile(r"model(\.(\d+|model|conv_block))+\.(weight|bias|running_mean|running_var|num_batches_tracked)")
_RESNET_SIDE, _SLOPE = 256, 0.2


class _Layer(nn.Module):
    """A convolution and the normalisation that follows it, if any."""

    def __init__(self, name: str, tensors: State) -> None:
        super().__init__()
        self.name, self.kernel = name, nn.Buffer(tensors["weight"])
        self.bias = nn.Buffer(tensors["bias"]) if "bias" in tensors else None
        self.norm: nn.Module = nn.Identity()
        self.stored: State = {}

    def forward(self, x: Tensor, stride: int = 1, padding: int = 0, *, up: bool = False) -> Tensor:
        if up:
            x = functional.conv_transpose2d(x, self.kernel, self.bias, 2, 1, self.kernel.shape[2] % 2)
        else:
            x = functional.conv2d(x, self.kernel, self.bias, stride, padding)
        normalised: Tensor = self.norm(x)
        return normalised

    def normalise(self, channels: int) -> None:
        affine = "weight" in self.stored
        kind = nn.BatchNorm2d if "running_var" in self.stored else nn.InstanceNorm2d
        self.norm = kind(channels, affine=affine).eval()
        self.norm.load_state_dict({name: self.stored[name] for name in self.norm.state_dict() if name in self.stored})


class Generator(nn.Module):
    """Takes and gives pixels from -1 to 1. Dropout is off."""

    name: str
    side: int
    """The size that the code trains at."""
    multiple: int
    """What each side must be a multiple of."""
    channels: tuple[int, int]
    """In and out."""
    norm: Literal["batch", "instance", "no"]

    def _set_norms(self, normalised: list[tuple[_Layer, int]]) -> None:
        """Instance norms leave no key, but only with them do the convolutions before have a bias."""
        first = normalised[0][0]
        self.norm = "batch" if "weight" in first.stored else "no" if first.bias is None else "instance"
        for layer, channels in normalised if self.norm != "no" else ():
            if layer.stored.keys() != first.stored.keys():
                raise ValueError(f"the normalisation after {layer.name} is unlike the others")
            layer.normalise(channels)
        self.eval()


class _ResNet(Generator):
    def __init__(self, layers: list[_Layer]) -> None:
        super().__init__()
        inner = [index for index, layer in enumerate(layers) if "conv_block" in layer.name]
        down, up = layers[1 : inner[0]], layers[inner[-1] + 1 : -1]
        if len(down) != len(up) or len(inner) % 2:
            raise ValueError("it has other layers than those of the ResNet generator")
        self.stem, self.head = layers[0], layers[-1]
        self.down, self.up, self.blocks = map(nn.ModuleList, (down, up, layers[inner[0] : inner[-1] + 1]))
        # Reflection is a layer of its own, and so moves a block's first convolution from place 0 to 1.
        self.padding = "constant" if layers[inner[0]].name.endswith(".0") else "reflect"
        self.name, self.side, self.multiple = f"resnet_{len(inner) // 2}blocks", _RESNET_SIDE, 2 ** len(down)
        self.channels = self.stem.kernel.shape[1], len(self.head.kernel)
        self._set_norms([(layer, layer.kernel.shape[int(layer in up)]) for layer in layers[:-1]])

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(functional.pad(x, [3] * 4, "reflect")).relu()
        for layer in self.down:
            x = layer(x, 2, 1).relu()
        blocks = list(self.blocks)
        for first, second in zip(blocks[::2], blocks[1::2], strict=True):
            x = x + second(
                functional.pad(first(functional.pad(x, [1] * 4, self.padding)).relu(), [1] * 4, self.padding)
            )
        for layer in self.up:
            x = layer(x, up=True).relu()
        return torch.tanh(self.head(functional.pad(x, [3] * 4, "reflect")))


class _UNet(Generator):
    def __init__(self, layers: list[_Layer]) -> None:
        super().__init__()
        depth = len(layers) // 2
        if len(layers) % 2 or depth < 3:
            raise ValueError("it has other layers than those of the U-Net generator")
        down, up = layers[:depth], layers[depth:]
        self.down, self.up = nn.ModuleList(down), nn.ModuleList(up)
        self.name, self.side, self.multiple = f"unet_{2**depth}", 2**depth, 2**depth
        self.channels = down[0].kernel.shape[1], up[-1].kernel.shape[1]
        self._set_norms([(layer, layer.kernel.shape[int(layer in up)]) for layer in (*down[1:-1], *up[:-1])])

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for layer in self.down:
            x = layer(functional.leaky_relu(x, _SLOPE) if skips else x, 2, 1)
            skips.append(x)
        skips.pop()
        for layer in self.up:
            x = layer(x.relu(), up=True)
            x = torch.cat([skips.pop(), x], dim=1) if skips else x
        return torch.tanh(x)


def is_generator(state: State) -> bool:
    return "model.model.0.weight" in state or ("model.1.weight" in state and any("conv_block" in key for key in state))


def rebuild(state: State) -> Generator:
    try:
        layers = _layers(state)
        generator = (_UNet if "model.model.0.weight" in state else _ResNet)(layers)
        with torch.no_grad():
            generator(torch.zeros(1, generator.channels[0], *[max(16, 2 * generator.multiple)] * 2))
    except (ValueError, RuntimeError, IndexError, KeyError) as error:
        raise ExportError(
            f"the weights resemble a CycleGAN or pix2pix generator, but {on_one_line(error)}; "
            "name its class with --model"
        ) from error
    return generator


def _layers(state: State) -> list[_Layer]:
    modules: dict[str, dict[str, Tensor]] = {}
    for key, tensor in state.items():
        if not _KEY.fullmatch(key):
            raise ValueError(f"it has the key {key!r}")
        name, _, field = key.rpartition(".")
        modules.setdefault(name, {})[field] = tensor.float()
    layers: list[_Layer] = []
    for name in sorted(modules, key=lambda name: [int(number) for number in re.findall(r"\d+", name)]):
        if "weight" in modules[name] and modules[name]["weight"].ndim == 4:
            layers.append(_Layer(name, modules[name]))
        else:
            layers[-1].stored = modules[name]
    return layers
