"""Times a capsule network on given descriptors, beside eager PyTorch."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import cast

import click
import numpy as np
import torch

from edge.bench.hardware import describe_hardware
from edge.bench.latency import summarize
from edge.bundle import DESCRIPTORS, Bundle
from edge.cli import options
from edge.features import Extractor
from edge.imaging.files import find_images
from edge.loader import load
from edge_export.checkpoints.restricted import load_checkpoint
from edge_export.checkpoints.trained import restore
from edge_export.convert.samples import read_images, spread
from edge_export.source import Floats
from edge_export.training.classifier import checkpoint_path

FRAMES, ROUNDS = 200, 20

Model = Callable[[Floats], object]


@click.command(cls=options.Command)
@click.argument("bundles", type=options.FOLDER, nargs=-1, required=True)
@click.option("--images", type=options.FOLDER, required=True)
def main(bundles: tuple[Path, ...], images: Path) -> None:
    """Each of BUNDLES is from `edge-train classifier --input descriptors`, with its checkpoint beside it."""
    print(describe_hardware())
    torch.set_num_threads(1)  # its fastest setting for so small a network
    for bundle in bundles:
        compare_speed(Bundle.open(bundle), spread(find_images([images]), FRAMES))


def compare_speed(bundle: Bundle, paths: list[Path]) -> None:
    record, network = restore(cast(dict[str, object], load_checkpoint(checkpoint_path(bundle.path))))
    if not record.descriptors or record.design.has_pixels:
        raise options.Refusal(f"{bundle.path} holds {record.design}, which reads pixels")
    spec, extractor = record.preprocess, Extractor(record.descriptors.names)
    rows = [extractor(spec.apply(image)).astype(np.float32)[None] for image in read_images(paths, spec, None)]
    candidates: dict[str, Model] = {"eager PyTorch": lambda row: network(torch.from_numpy(row)).numpy()}
    candidates |= dict(served(bundle, backend) for backend in ("auto", "openvino", "onnxruntime"))
    seconds: dict[str, list[float]] = {name: [] for name in candidates}
    with torch.inference_mode():
        for _ in range(ROUNDS):
            for name, model in candidates.items():
                for row in rows:
                    started = time.perf_counter()
                    model(row)
                    seconds[name].append(time.perf_counter() - started)
    print(f"{record.model} on {len(extractor.names)} descriptors")
    eager = statistics.median(seconds["eager PyTorch"])
    for name, taken in seconds.items():
        print(f"  {name:29} {summarize(taken)}, {eager / statistics.median(taken):.1f}x")


def served(bundle: Bundle, backend: str) -> tuple[str, Model]:
    loaded = load(bundle, backend)

    def run(row: Floats) -> object:
        loaded.backend.inputs[DESCRIPTORS][...] = row
        return loaded.backend.run()

    return f"edge {'auto: ' * (backend == 'auto')}{loaded.name} {loaded.precision}", run


if __name__ == "__main__":
    main()
