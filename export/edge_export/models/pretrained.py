"""timm's weights, from a folder or from the Hugging Face repository of that name."""

from pathlib import Path

import huggingface_hub
import safetensors.torch
from torch import Tensor

WEIGHTS_FILE = "model.safetensors"


def is_cached(weights: str) -> bool:
    """Opens no connection."""
    return isinstance(huggingface_hub.try_to_load_from_cache(weights, WEIGHTS_FILE), str)


def read_pretrained(weights: str, download: bool = True) -> dict[str, Tensor]:
    if Path(weights).is_dir():
        return safetensors.torch.load_file(Path(weights, WEIGHTS_FILE))
    path = huggingface_hub.hf_hub_download(weights, WEIGHTS_FILE, local_files_only=not download)
    return safetensors.torch.load_file(path)
