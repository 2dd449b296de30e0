"""The paper's 3D network, on a cube made of ten copies of the gray frame."""

from torch import Tensor, nn

SIDE = 128


class Cnn3D(nn.Module):
    """Nx1x128x128 pixels on any scale in, logits out.

    The bands are all alike, and stay so through unpadded convolutions and pooling. So the cube is never built: each
    3D kernel, summed along the bands, gives the same values from one band, at a seventh of the arithmetic.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv3d(1, 32, 3), nn.Conv3d(32, 64, 3)
        self.dense = nn.Sequential(nn.Flatten(), nn.Linear(64 * 30 * 30, 128), nn.ReLU(), nn.Linear(128, classes))

    def forward(self, pixels: Tensor) -> Tensor:
        band = nn.functional.layer_norm(pixels, pixels.shape[1:])
        for layer in (self.first, self.second):
            band = nn.functional.max_pool2d(nn.functional.conv2d(band, layer.weight.sum(2), layer.bias), 2).relu()
        logits: Tensor = self.dense(band)
        return logits
