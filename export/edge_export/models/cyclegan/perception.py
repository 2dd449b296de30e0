"""The early layers of a pretrained network, as a measure of how alike two images look."""

from pathlib import Path

import timm
import torch
from torch import Tensor, nn

from edge_export.models.pretrained import WEIGHTS_FILE, read_pretrained
from edge_export.source import ExportError, first_line

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# A key that only this architecture has, of those that we take, and the stages with strides 4 and 8.
_ARCHITECTURES = {"vgg19": ("features.34.weight", (2, 3)), "resnet18": ("layer1.0.conv2.weight", (1, 2))}


class Perception(nn.Module):
    """`weights` is a Hugging Face name or a folder, with timm's VGG19 or ResNet18. It is never trained."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, weights: str, download: bool = True) -> None:
        super().__init__()
        try:
            folder, tensors = Path(weights), read_pretrained(weights, download)
            known = [name for name, (key, _) in _ARCHITECTURES.items() if key in tensors]
            if not known:
                raise ValueError("they are neither VGG19's nor ResNet18's.")
            self.origin = f"{known[0]} from {folder.resolve().name if folder.is_dir() else weights}"
            self.network = timm.create_model(known[0], features_only=True, out_indices=_ARCHITECTURES[known[0]][1])
            # timm renames features.0 to features_0 when it cuts a network short.
            renamed = {name.replace("features.", "features_"): value for name, value in tensors.items()}
            self.network.load_state_dict({name: renamed[name] for name in self.network.state_dict()})
        except Exception as error:  # the hub's, its HTTP client's and safetensors' errors share no base class
            raise ExportError(
                f"cannot load the perceptual network from {weights!r}: {first_line(error)} --perceptual takes a "
                f"Hugging Face name such as timm/resnet18.a1_in1k, or a folder with timm's {WEIGHTS_FILE}"
            ) from error
        self.register_buffer("mean", torch.tensor(_MEAN).view(1, 3, 1, 1))
        self.register_buffer("deviation", torch.tensor(_DEVIATION).view(1, 3, 1, 1))
        self.requires_grad_(False).eval()

    def stages(self, images: Tensor, count: int = 2) -> list[Tensor]:
        """Features at a quarter and an eighth of the size of gray or BGR images from -1 to 1."""
        features = ((images.flip(1) + 1) / 2 - self.mean) / self.deviation
        features = features.contiguous(memory_format=torch.channels_last)
        found = []
        for name, module in self.network.named_children():
            features = module(features)
            if name in self.network.return_layers:  # type: ignore[operator]
                found.append(features.float())
                if len(found) == count:
                    break
        return found

    def forward(self, images: Tensor) -> Tensor:
        return self.stages(images, 1)[0]
