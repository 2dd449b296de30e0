"""The checkpoint that our trainer keeps, from which a bundle can be exported again."""

import functools
from pathlib import Path
from typing import Any

import msgspec
import torch

from edge.imaging.health import Ranges
from edge.imaging.preprocess import Preprocess
from edge.tasks import Classify
from edge_export.convert.tracing import run_module, to_onnx
from edge_export.models.compact import CompactCapsules
from edge_export.source import ExportError, Normalisation, Source

KEY = "edge_classifier"


class Trained(msgspec.Struct, frozen=True):
    """Everything about a trained classifier but its weights."""

    model: str
    task: Classify
    preprocess: Preprocess
    ranges: Ranges
    origin: dict[str, str]

    def network(self) -> CompactCapsules:
        return CompactCapsules(self.preprocess.channels, len(self.task.labels))

    def source(self, network: torch.nn.Module) -> Source:
        spec = self.preprocess
        return Source(
            graph=to_onnx(network, (1, spec.channels, spec.height, spec.width)),
            reference=functools.partial(run_module, network),
            task=self.task,
            preprocess=spec,
            normalisation=Normalisation("gray" if spec.channels == 1 else "bgr", scale=1),
            origin={"model": self.model, **self.origin},
            ranges=self.ranges,
        )

    def save(self, network: torch.nn.Module, path: Path) -> None:
        partial = path.with_name(f".{path.name}.partial")
        torch.save({KEY: msgspec.json.encode(self).decode(), "weights": network.state_dict()}, partial)
        partial.replace(path)


def restore(checkpoint: dict[str, Any]) -> tuple[Trained, torch.nn.Module]:
    try:
        trained = msgspec.json.decode(checkpoint[KEY], type=Trained)
        network = trained.network()
        network.load_state_dict(checkpoint["weights"])
    except (msgspec.DecodeError, KeyError, RuntimeError) as error:
        raise ExportError(
            f"this is a checkpoint of edge-train, but damaged or from a newer release: {error}"
        ) from error
    return trained, network.eval()
