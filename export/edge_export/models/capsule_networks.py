"""The paper's seven capsule networks. Each head turns (batch, features) into class capsules (batch, classes, 8)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from edge_export.models.capsules import RoutedCapsules, length, squash
from edge_export.models.compact import FEATURES, PixelStem

_CAPSULES, _SIZE = 8, 8
_VOLUME_SIDE = 4


class PrimaryCaps(nn.Module):
    """A dense layer of primary capsules, routed to the classes. The other heads change one step of this."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.project = nn.Linear(features, _CAPSULES * _SIZE)
        self.classes = RoutedCapsules(_CAPSULES, _SIZE, classes, _SIZE)

    def primary(self, features: Tensor) -> Tensor:
        return squash(self.project(features).float().unflatten(1, (_CAPSULES, _SIZE)))

    def forward(self, features: Tensor) -> Tensor:
        capsules: Tensor = self.classes(self.primary(features))
        return capsules


class ConvCaps(PrimaryCaps):
    """One transform slides along the features, and makes a capsule of each window."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(features, classes)
        self.project = nn.Linear(features // _CAPSULES, _SIZE)

    def primary(self, features: Tensor) -> Tensor:
        # The windows do not overlap, so the convolution is one matrix product.
        return squash(self.project(torch.unflatten(features, 1, (_CAPSULES, -1))).float())


class Capsule3D(nn.Module):
    """The features as a volume, in which a 3D convolution makes a capsule at each place."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.places = features // 2**3
        self.convolution = nn.Conv3d(1, _SIZE, 3, stride=2, padding=1)
        self.classes: nn.Module = RoutedCapsules(self.places, _SIZE, classes, _SIZE)

    def forward(self, features: Tensor) -> Tensor:
        volume = torch.unflatten(features, 1, (1, -1, _VOLUME_SIDE, _VOLUME_SIDE))
        capsules: Tensor = self.classes(squash(self.convolution(volume).float().flatten(2).transpose(1, 2)))
        return capsules


class CapsNet3D(Capsule3D):
    """Capsule3D with a second routed layer."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(features, classes)
        hidden = _CAPSULES // 2
        self.classes = nn.Sequential(
            RoutedCapsules(self.places, _SIZE, hidden, _SIZE), RoutedCapsules(hidden, _SIZE, classes, _SIZE)
        )


class AttnCaps(PrimaryCaps):
    """Attention in place of routing: each class weighs its votes by a softmax over the primary capsules."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(features, classes)
        self.queries = nn.Parameter(torch.randn(classes, _SIZE))

    def forward(self, features: Tensor) -> Tensor:
        # The votes are sized for routing, whose weights add up to capsules / classes; these add up to 1.
        votes = self.classes.votes(self.primary(features)) * (_CAPSULES / len(self.queries))
        attention = (votes * self.queries).sum(-1, keepdim=True).softmax(1)
        return squash((attention * votes).sum(1))


class SpectralCaps(PrimaryCaps):
    """Routes the magnitudes of each primary capsule's Fourier transform."""

    waves: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(features, classes)
        bins = _SIZE // 2 + 1
        self.classes = RoutedCapsules(_CAPSULES, bins, classes, _SIZE)
        # A matrix, since TensorRT has no DFT. Its columns alternate between real and imaginary parts.
        spectra = torch.view_as_real(torch.fft.rfft(torch.eye(_SIZE))) / math.sqrt(_SIZE)
        self.register_buffer("waves", spectra.flatten(1), persistent=False)

    def primary(self, features: Tensor) -> Tensor:
        return length(torch.unflatten((super().primary(features) @ self.waves).float(), 2, (-1, 2)))


class GraphCaps(PrimaryCaps):
    """Each primary capsule is updated from itself and its two neighbours on a ring, with squash as the activation."""

    neighbours: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(features, classes)
        self.update = nn.Linear(_SIZE, _SIZE)
        itself = torch.eye(_CAPSULES)
        self.register_buffer("neighbours", itself + itself.roll(1, 0) + itself.roll(-1, 0), persistent=False)

    def primary(self, features: Tensor) -> Tensor:
        return squash(self.update(self.neighbours @ super().primary(features)).float())


HEADS: dict[str, Callable[[int, int], nn.Module]] = {
    "convcaps": ConvCaps,
    "primarycaps": PrimaryCaps,
    "capsule3d": Capsule3D,
    "3dcapsnet": CapsNet3D,
    "attncaps": AttnCaps,
    "spectralcaps": SpectralCaps,
    "graphcaps": GraphCaps,
}


class CapsuleNetwork(nn.Module):
    """Pixels, whitened descriptors or both in, in that order; one capsule length per class out."""

    def __init__(self, head: str, channels: int, descriptors: int, classes: int) -> None:
        """`channels` or `descriptors` is 0 for a network without that input."""
        super().__init__()
        self.stems = nn.ModuleList()
        if channels:
            self.stems.append(PixelStem(channels))
        if descriptors:
            self.stems.append(nn.Sequential(nn.Linear(descriptors, FEATURES), nn.ReLU()))
        self.head = HEADS[head](FEATURES * len(self.stems), classes)

    def forward(self, *inputs: Tensor) -> Tensor:
        features = [stem(batch) for stem, batch in zip(self.stems, inputs, strict=True)]
        return length(self.head(torch.cat(features, 1) if features[1:] else features[0]))
