"""The default classifier: a small convolutional stem under a capsule head."""

import torch
from torch import Tensor, nn

from edge_export.models.capsules import RoutedCapsules, length

STRIDE = 32
_PRIMARY_CAPSULES, _CAPSULE_SIZE = 8, 8
FEATURES = _PRIMARY_CAPSULES * _CAPSULE_SIZE
_SHADE_FILTERS = 4
# Keeps the first votes short, where squash still has a slope.
_PRIMARY_SCALE = 0.3


class _DetailFilters(nn.Conv2d):
    """All but a few filters sum to zero, so that they answer to local detail and not to how a region is lit."""

    def forward(self, pixels: Tensor) -> Tensor:
        shade, detail = self.weight[:_SHADE_FILTERS], self.weight[_SHADE_FILTERS:]
        kernel = torch.cat([shade, detail - detail.mean((2, 3), keepdim=True)])
        return nn.functional.conv2d(pixels, kernel, None, self.stride, self.padding)


def _block(convolution: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True))


class PixelStem(nn.Module):
    """Pixels on any scale in, each feature's strongest response out."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # Widths are multiples of 16, the lanes of an AVX-512 register.
        self.stem = nn.Sequential(
            _block(_DetailFilters(channels, 16, 6, 4, 2, bias=False)),
            _block(nn.Conv2d(16, 32, 3, 2, 1, bias=False)),
            _block(nn.Conv2d(32, 32, 3, 1, 1, bias=False)),
            _block(nn.Conv2d(32, 48, 3, 2, 1, bias=False)),
            _block(nn.Conv2d(48, FEATURES, 3, 2, 1, bias=False)),
        )
        self.balance = nn.BatchNorm1d(FEATURES)

    def feature_map(self, pixels: Tensor) -> Tensor:
        standardised = nn.functional.layer_norm(pixels, pixels.shape[1:])
        features: Tensor = self.stem(standardised.contiguous(memory_format=torch.channels_last))
        return features

    def forward(self, pixels: Tensor) -> Tensor:
        # A defect is small and can be anywhere, so each feature keeps its strongest response.
        features = self.feature_map(pixels)
        strongest: Tensor = self.balance(nn.functional.max_pool2d(features, features.shape[2:]).flatten(1).float())
        return strongest


class CompactCapsules(PixelStem):
    """Pixels on any scale in, one capsule length per class out."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__(channels)
        self.head = RoutedCapsules(_PRIMARY_CAPSULES, _CAPSULE_SIZE, classes, _CAPSULE_SIZE)

    def forward(self, pixels: Tensor) -> Tensor:
        # Not squashed: that would level the strengths, which are the evidence.
        primary = torch.unflatten(super().forward(pixels), 1, (_PRIMARY_CAPSULES, _CAPSULE_SIZE))
        return length(self.head(_PRIMARY_SCALE * primary))
