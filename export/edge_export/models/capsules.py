"""Squash and routing by agreement, shared by every capsule network here."""

import torch
from torch import Tensor, nn

_EPSILON = 1e-7  # keeps the root of a zero vector, and its gradient, finite


def length(capsules: Tensor, keepdim: bool = False) -> Tensor:
    return torch.sqrt((capsules * capsules).sum(-1, keepdim=keepdim) + _EPSILON)


def squash(capsules: Tensor) -> Tensor:
    """Keeps each vector's direction and maps its length into [0, 1)."""
    size = length(capsules, keepdim=True)
    return capsules * (size / (1 + size * size))


def route(votes: Tensor, rounds: int = 3) -> Tensor:
    """From each input capsule's vote for each output (batch, inputs, outputs, size) to (batch, outputs, size)."""
    outputs = squash(votes.sum(1, keepdim=True) / votes.shape[2])
    agreement = None
    for _ in range(rounds - 1):
        gain = (votes * outputs).sum(-1, keepdim=True)
        agreement = gain if agreement is None else agreement + gain
        outputs = squash((agreement.softmax(2) * votes).sum(1, keepdim=True))
    return outputs.squeeze(1)


class RoutedCapsules(nn.Module):
    """(batch, inputs, input_size) to (batch, outputs, output_size), in FP32 whatever the layers before use."""

    def __init__(self, inputs: int, input_size: int, outputs: int, output_size: int, rounds: int = 3) -> None:
        super().__init__()
        self.rounds = rounds
        self.transforms = nn.Parameter(0.3 * torch.randn(inputs, outputs, output_size, input_size) / inputs**0.5)
        # Without a shared bias a length cannot tell a feature from its opposite, and learning is slow.
        direction = nn.functional.normalize(torch.randn(1, outputs, output_size), dim=-1)
        self.bias = nn.Parameter(direction.repeat(inputs, 1, 1) * outputs / inputs)

    def votes(self, capsules: Tensor) -> Tensor:
        return (capsules.float()[:, :, None, None, :] * self.transforms).sum(-1) + self.bias

    def forward(self, capsules: Tensor) -> Tensor:
        return route(self.votes(capsules), self.rounds)


def margin_loss(lengths: Tensor, targets: Tensor) -> Tensor:
    """The right class's capsule should be longer than 0.9, and the others shorter than 0.1."""
    present = nn.functional.one_hot(targets, lengths.shape[1])
    too_short, too_long = (0.9 - lengths).relu().square(), (lengths - 0.1).relu().square()
    return (present * too_short + 0.5 * (1 - present) * too_long).sum(1).mean()
