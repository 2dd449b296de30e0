"""ResNet50 from timm, on pixels or on descriptors."""

import timm
import torch
from torch import Tensor, nn

from edge_export.models.pretrained import WEIGHTS_FILE, read_pretrained
from edge_export.source import ExportError, first_line

_DRAWN_SHAPE = (3, 32, 32)


class ResNet50(nn.Module):
    """Gray or BGR pixels on any scale in, or `descriptors` whitened descriptors; logits out."""

    def __init__(self, descriptors: int, classes: int) -> None:
        super().__init__()
        # A learned layer draws descriptors as the smallest picture that the network's strides allow.
        picture = torch.Size(_DRAWN_SHAPE).numel()
        self.draw = nn.Linear(descriptors, picture) if descriptors else None
        self.backbone = timm.create_model("resnet50", num_classes=0)
        self.decide = nn.Linear(2048, classes)

    def forward(self, batch: Tensor) -> Tensor:
        if self.draw:
            rgb = self.draw(batch).unflatten(1, _DRAWN_SHAPE)
        else:
            planes = nn.functional.layer_norm(batch, batch.shape[1:]).chunk(batch.shape[1], dim=1)
            rgb = torch.cat(planes[::-1] * (3 // len(planes)), 1)
        logits: Tensor = self.decide(self.backbone(rgb.contiguous(memory_format=torch.channels_last)))
        return logits

    def load_pretrained(self, weights: str) -> None:
        try:
            tensors = read_pretrained(weights)
            self.backbone.load_state_dict({name: value for name, value in tensors.items() if name[:3] != "fc."})
        except Exception as error:  # the hub's, its HTTP client's and safetensors' errors share no base class
            raise ExportError(
                f"cannot load ResNet50's weights from {weights!r}: {first_line(error)} "
                f"--weights takes a Hugging Face name, or a folder with timm's {WEIGHTS_FILE}"
            ) from error
