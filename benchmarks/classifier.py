"""Trains the default classifier on four fifths of a dataset; scores it on the rest, and times it beside PyTorch."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import click
import numpy as np
import torch

from edge.bench.hardware import describe_hardware
from edge.bench.latency import summarize
from edge.cli import options
from edge.evaluation.text import as_text
from edge.evaluation.verdicts import inspect_all, summarise
from edge.frame import Image
from edge.imaging.files import read_image
from edge.inspector import Inspector
from edge_export.checkpoints.restricted import load_checkpoint
from edge_export.checkpoints.trained import restore
from edge_export.convert.samples import spread
from edge_export.training.classifier import checkpoint_path
from edge_export.training.dataset import Dataset

TEST_SHARE, FRAMES, ROUNDS, COLD_STARTS = 0.2, 50, 20, 9


def command(name: str) -> Path:
    return Path(sys.executable).with_name(name)


@click.command(cls=options.Command)
@click.argument("dataset", type=options.FOLDER)
@click.argument("work", type=options.PATH)
@click.option("--seed", default=0, help="Of the split and of the training.")
def main(dataset: Path, work: Path, seed: int) -> None:
    """WORK keeps the split and the bundle. A bundle that is already there is not trained again."""
    print(describe_hardware())
    training, test = Dataset.read(dataset).split(TEST_SHARE, np.random.default_rng(seed))
    bundle, links = work / f"seed-{seed}.bundle", work / f"seed-{seed}"
    if not bundle.exists():
        for number, item in enumerate(training.items):
            link = links / item.label / f"{number}{item.path.suffix}"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(item.path.resolve())
        started = time.monotonic()
        subprocess.run([command("edge-train"), "classifier", links, "-o", bundle, "--seed", str(seed)], check=True)
        print(f"edge-train, start to finish: {time.monotonic() - started:.0f} s")
    with Inspector(bundle) as inspector:
        print(
            "Kept out of training:", as_text(summarise(inspector, test.items, inspect_all(inspector, test.items, True)))
        )
    gray = inspector.bundle.manifest.preprocess.channels == 1
    compare_speed(bundle, [read_image(path, gray=gray) for path in spread(test.paths, FRAMES)])
    starts = [first_verdict_seconds(bundle, test.paths[0]) for _ in range(COLD_STARTS)]
    print(f"edge inspect, start to first verdict: median {statistics.median(starts):.2f} s, max {max(starts):.2f} s")


def compare_speed(bundle: Path, frames: Sequence[Image]) -> None:
    record, network = restore(cast(dict[str, object], load_checkpoint(checkpoint_path(bundle))))

    def eager(frame: Image) -> object:
        pixels = torch.from_numpy(np.atleast_3d(record.preprocess.apply(frame)))
        with torch.inference_mode():
            return network(pixels.permute(2, 0, 1)[None].float()).argmax().item()

    # Each candidate, and the threads that PyTorch may use during its turn.
    candidates: dict[str, tuple[Callable[[Image], object], int]] = {
        f"eager PyTorch, {threads} thread(s)": (eager, threads) for threads in sorted({1, torch.get_num_threads()})
    }
    for backend, precision in (("auto", "auto"), ("openvino", "f32"), ("onnxruntime", "f32")):
        inspector = Inspector(bundle, backend, precision)
        candidates[f"edge {inspector.backend} {inspector.precision}"] = inspector.inspect, 1
    seconds: dict[str, list[float]] = {name: [] for name in candidates}
    for _ in range(ROUNDS):
        for name, (judge, threads) in candidates.items():
            torch.set_num_threads(threads)
            time.sleep(0.05)  # lets the last candidate's threads stop spinning
            for frame in frames:
                started = time.perf_counter()
                judge(frame)
                seconds[name].append(time.perf_counter() - started)
    best_eager = min(statistics.median(taken) for name, taken in seconds.items() if name.startswith("eager"))
    for name, taken in seconds.items():
        print(f"{name:27} {summarize(taken)}, {best_eager / statistics.median(taken):.1f}x")


def first_verdict_seconds(bundle: Path, image: Path) -> float:
    started = time.perf_counter()
    with subprocess.Popen([command("edge"), "inspect", "--json", bundle, image], stdout=subprocess.PIPE) as process:
        if not (process.stdout and process.stdout.readline()):
            raise click.ClickException("edge inspect gave no verdict")
        return time.perf_counter() - started


if __name__ == "__main__":
    main()
