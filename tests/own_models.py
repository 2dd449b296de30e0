"""Classifiers as users write them."""

import torch
from torch import nn


def squash(vectors, epsilon):
    square = (vectors**2).sum(-1, keepdim=True)
    return square / (1 + square) * vectors / torch.sqrt(square + epsilon)


class CapsNet(nn.Module):
    """No biases, so a black frame gives zero vectors, and only epsilon stands between them and NaN."""

    def __init__(self, classes=2, epsilon=1e-8):
        super().__init__()
        torch.manual_seed(0)
        self.epsilon = epsilon
        self.stem = nn.Conv2d(1, 16, 5, 4, bias=False)
        self.primary = nn.Conv2d(16, 16, 3, 2, bias=False)
        self.weights = nn.Parameter(torch.randn(1, 18, classes, 4, 8))
        self.decoder = nn.Linear(classes * 4, 32)

    def forward(self, pixels):
        primary = squash(8 * self.primary(self.stem(pixels).relu()).reshape(len(pixels), -1, 8), self.epsilon)
        votes = (self.weights @ primary[:, :, None, :, None]).squeeze(-1)
        logits = torch.zeros_like(votes[..., :1])
        for _ in range(3):
            capsules = squash((logits.softmax(2) * votes).sum(1, keepdim=True), self.epsilon)
            logits = logits + (votes * capsules).sum(-1, keepdim=True)
        return self.decoder(capsules.flatten(1)), capsules.squeeze(1)


class Endings(nn.Module):
    """Capsules of fixed lengths, returned in the ways that people return them."""

    def __init__(self, ending, lengths, reverse=False):
        super().__init__()
        self.ending = ending
        self.stem = nn.Conv2d(1, 1, 3)
        self.lengths = torch.tensor(lengths[::-1] if reverse else lengths)

    def forward(self, pixels):
        capsules = self.lengths[None, :, None] * torch.tensor([0.6, 0.8]) + 1e-6 * self.stem(pixels).mean()
        lengths = (capsules**2).sum(-1) ** 0.5
        return {
            "softmax": lambda: lengths.softmax(-1),
            "guarded": lambda: lengths + 1e-7,
            "masked": lambda: (capsules, torch.eye(len(self.lengths)).index_select(0, lengths.argmax(1).data)),
            "two heads": lambda: {"logits": -lengths, "capsules": capsules},
        }[self.ending]()


def colour_net(outputs=3, last=None, gain=1):
    torch.manual_seed(0)
    first = nn.Conv2d(3, 8, 3, 2, 1)
    layers = [
        first,
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Dropout(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, outputs),
    ]
    with torch.no_grad():
        first.weight *= gain
        layers[-1].weight *= 5 / gain
    return nn.Sequential(*layers, *([getattr(nn, last)()] if last else []))
