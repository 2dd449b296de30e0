"""The fitted linear map that pixels pass before a scikit-learn classifier, inside its graph."""

import torch
from sklearn.decomposition import PCA
from torch import Tensor, nn

_COMPONENTS = 100


class PrincipalComponents(nn.Module):
    """The first hundred of each picture's standardised pixels, scaled together to a deviation of 1."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, pictures: Tensor, seed: int) -> None:
        super().__init__()
        rows = self._standardised(pictures).numpy()
        fitted = PCA(min(_COMPONENTS, *rows.shape), svd_solver="randomized", random_state=seed).fit(rows)
        self.register_buffer("mean", torch.tensor(fitted.mean_))
        self.register_buffer("matrix", torch.tensor(fitted.components_.T / fitted.explained_variance_.mean() ** 0.5))

    @staticmethod
    def _standardised(pictures: Tensor) -> Tensor:
        centred = pictures.flatten(1) - pictures.flatten(1).mean(1, keepdim=True)
        return centred / ((centred * centred).mean(1, keepdim=True) + 1).sqrt()

    def forward(self, pictures: Tensor) -> Tensor:
        return (self._standardised(pictures) - self.mean) @ self.matrix
