"""The default classifier: a small convolutional stem under a capsule head."""

from torch import Tensor, nn

from edge_export.models.capsules import RoutedCapsules, length

_PRIMARY_CAPSULES, _PRIMARY_SIZE, _CLASS_SIZE = 8, 8, 8


def _block(inputs: int, outputs: int, kernel: int, stride: int, padding: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class CompactCapsules(nn.Module):
    """Pixels from 0 to 1 in, one capsule length per class out."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        # Widths are multiples of 16, the lanes of an AVX-512 register.
        self.stem = nn.Sequential(
            _block(channels, 16, 6, 4, 1),
            _block(16, 32, 3, 2, 1),
            _block(32, 32, 3, 2, 1),
            _block(32, 48, 3, 1, 1),
            _block(48, _PRIMARY_CAPSULES * _PRIMARY_SIZE, 3, 2, 1),
        )
        self.balance = nn.BatchNorm1d(_PRIMARY_CAPSULES * _PRIMARY_SIZE)
        self.head = RoutedCapsules(_PRIMARY_CAPSULES, _PRIMARY_SIZE, classes, _CLASS_SIZE)

    def forward(self, pixels: Tensor) -> Tensor:
        # A defect is small and can be anywhere, so each feature keeps its strongest response.
        features = self.stem(pixels)
        strongest = self.balance(nn.functional.max_pool2d(features, features.shape[2:]).flatten(1).float())
        return length(self.head(strongest.unflatten(1, (_PRIMARY_CAPSULES, _PRIMARY_SIZE))))
