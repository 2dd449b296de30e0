"""Times the descriptors against the stock libraries, on one thread: python benchmarks/descriptors.py --images DIR"""

import functools
import platform
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
import stock_descriptors

from edge.cli import options
from edge.features import NAMES, Extractor
from edge.features.catalogue import PASSES
from edge.frame import Image
from edge.imaging.files import find_images, read_image
from edge.imaging.preprocess import Preprocess

Call = Callable[[], object]
_FRAMES = 8
_SIZES = ((256, 256), (512, 512), (1024, 1024), (1920, 1080), (2448, 2048))
# Our nearest to the paper's Table 3: edges, spectrum, crossings, entropies and binary patterns.
_TEN = "edge_density,fft_max,fft_mean,zero_crossings,fft_entropy,entropy_image,entropy_sqrt,lbp_8,lbp_0,lbp_4"


def _milliseconds(calls: Sequence[Call], rounds: int) -> list[float]:
    times = []
    for call in [*calls] * rounds:
        started = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - started))
    return times


def _on_each(function: Callable[[Any], object], inputs: Sequence[Any]) -> list[Call]:
    return [functools.partial(function, item) for item in inputs]


def _report(label: str, times: Sequence[float], note: str = "") -> float:
    median, tail = np.percentile(times, [50, 99])
    click.echo(f"  {label:22}{median:9.3f}{tail:9.3f}{len(times):7}  {note}".rstrip())
    return float(median)


def _against_stock(extractor: Extractor, frames: list[Image], rounds: int) -> None:
    click.echo(f"All {len(NAMES)} descriptors at 512x512")
    expected = np.array([[values[name] for name in NAMES] for values in map(stock_descriptors.describe, frames)])
    error = np.max(np.abs([extractor(frame) for frame in frames] - expected) / np.maximum(np.abs(expected), 1))
    stock, ours = [], []
    for _ in range(3):  # in turns, so that both meet the same load on the machine
        stock += _milliseconds(_on_each(stock_descriptors.describe, frames), 1)
        ours += _milliseconds(_on_each(extractor, frames), rounds)
    ratio = _report("stock libraries", stock) / np.median(ours)
    _report("edge.features", ours, f"{ratio:.1f}x; largest difference {error:.1e}")


def _by_pass(extractor: Extractor, frames: list[Image], rounds: int) -> dict[str, float]:
    click.echo("Each pass")
    measured, medians = [extractor.measure(frame) for frame in frames], {}
    for name, run in extractor.passes.items():
        calls = [functools.partial(run, *[products[source] for source in PASSES[name]]) for products in measured]
        medians[name] = _report(name, _milliseconds(calls, rounds))
    _report("all formulas", _milliseconds(_on_each(extractor.formulas, measured), rounds))
    return medians


def _by_size(extractor: Extractor, frames: list[Image]) -> None:
    click.echo("All descriptors by frame size, tiled so that the texture stays the same")
    for width, height in _SIZES:
        tiled = [np.tile(frame, (4, 5))[:height, :width].copy() for frame in frames]
        times = _milliseconds(_on_each(extractor, tiled), 2)
        _report(f"{width}x{height}", times, f"{np.median(times) * 1e6 / (width * height):.1f} ns a pixel")


@click.command(cls=options.Command)
@click.option("--images", type=options.FOLDER, required=True, help="Eight of these are used, resized to 512x512.")
@click.option("--names", default=_TEN, help="The selection to time, separated by commas.")
@click.option("--rounds", type=click.IntRange(1), default=10)
def main(images: Path, names: str, rounds: int) -> None:
    cv2.setNumThreads(1)
    files = find_images([images])
    chosen = files[:: max(1, len(files) // _FRAMES)][:_FRAMES]
    frames = [Preprocess(512, 512, 1).apply(read_image(file, gray=True)) for file in chosen]
    everything, selection = Extractor(), Extractor(names.split(","))
    click.echo(f"{platform.machine() + ', one thread, ms':24}{'median':>9}{'p99':>9}{'calls':>7}")
    _against_stock(everything, frames, rounds)
    passes = _by_pass(everything, frames, rounds)
    click.echo(f"A selection, which needs {', '.join(selection.passes)}")
    needed = f"its passes alone take {sum(passes[name] for name in selection.passes):.3f}"
    _report(f"{len(selection.names)} descriptors", _milliseconds(_on_each(selection, frames), rounds), needed)
    _by_size(everything, frames)


if __name__ == "__main__":
    main()
