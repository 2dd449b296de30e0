"""The fitted linear map that descriptors pass before a classifier, inside its graph."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

_MOST_DEVIATIONS = 6.0
_LEAST_VARIANCE = 0.01


class Whitening(nn.Module):
    """Standardises descriptors, then shrinks the directions in which drift moves them."""

    mean: Tensor
    scale: Tensor
    matrix: Tensor

    def __init__(self, descriptors: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(descriptors))
        self.register_buffer("scale", torch.ones(descriptors))
        self.register_buffer("matrix", torch.eye(descriptors))

    def fit(self, views: NDArray[np.float32]) -> None:
        """`views` is images x views x descriptors."""
        values = torch.from_numpy(views).double()
        deviation = values.std((0, 1))
        self.mean.copy_(values.mean((0, 1)))
        self.scale.copy_(torch.where(deviation > torch.finfo(torch.float32).tiny, 1 / deviation, 0))
        standard = self._standardised(values)
        drift = (standard - standard.mean(1, keepdim=True)).flatten(0, 1)
        variances, directions = torch.linalg.eigh(drift.T @ drift / len(drift))
        matrix = directions / (variances + _LEAST_VARIANCE).sqrt() @ directions.T
        self.matrix.copy_(matrix / (standard @ matrix).std().clamp(min=1))

    def _standardised(self, descriptors: Tensor) -> Tensor:
        return ((descriptors - self.mean) * self.scale).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)

    def forward(self, descriptors: Tensor) -> Tensor:
        return self._standardised(descriptors) @ self.matrix


class Described(nn.Module):
    """Feeds `body` from a bundle's inputs: the frame, if it takes pixels, then raw descriptors."""

    def __init__(self, body: nn.Module, descriptors: int, pooling: int) -> None:
        """The frame stays whole for the descriptors' sake, so `body` gets means of `pooling` x `pooling` pixels."""
        super().__init__()
        self.body, self.whitening, self.pool = body, Whitening(descriptors), nn.AvgPool2d(pooling)

    def forward(self, *inputs: Tensor) -> Tensor:
        outputs: Tensor = self.body(*map(self.pool, inputs[:-1]), self.whitening(inputs[-1]))
        return outputs
