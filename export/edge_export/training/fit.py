"""The training loop for networks that give one capsule length per class."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm import tqdm

from edge_export.models.capsules import margin_loss

BATCH = 32
_PEAK_LEARNING_RATE = 5e-3


def fit(
    model: nn.Module,
    batch_of: Callable[[NDArray[np.intp]], Tensor],
    targets: NDArray[np.intp],
    steps: int,
    rng: np.random.Generator,
) -> None:
    """`batch_of` gives the augmented inputs for some indices into `targets`. Leaves the model in eval mode."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    lower_precision = torch.cuda.is_bf16_supported() if device == "cuda" else torch.cpu._is_avx512_bf16_supported()
    model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(model.parameters(), _PEAK_LEARNING_RATE, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _PEAK_LEARNING_RATE, steps, pct_start=0.15)
    # Each class is drawn equally often: defects are usually the rare ones.
    chances = 1 / np.bincount(targets)[targets]
    draws = rng.choice(len(targets), (steps, BATCH), p=chances / chances.sum())
    recent_loss = None
    with tqdm(draws, "Training", unit="step", mininterval=2) as progress:
        for indices in progress:
            with torch.autocast(device, torch.bfloat16, enabled=lower_precision):
                lengths = model(batch_of(indices).to(device))
            loss = margin_loss(lengths, torch.from_numpy(targets[indices]).to(device))
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            schedule.step()
            recent_loss = loss.item() if recent_loss is None else 0.98 * recent_loss + 0.02 * loss.item()
            progress.set_postfix(loss=f"{recent_loss:.4f}", refresh=False)
    model.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
