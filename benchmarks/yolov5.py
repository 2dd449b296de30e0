"""Frame to boxes at 640: edge beside the official YOLOv5 code, taking turns on the same frames.

docs/performance.md says how to set up the peer and run this without a network.
"""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import click
import cv2
import numpy as np

from edge.backends import PRECISIONS
from edge.bench.hardware import describe_hardware
from edge.bench.latency import summarize
from edge.cli import options
from edge.errors import BackendError
from edge.frame import Image
from edge.imaging.files import find_images, read_image
from edge.inspector import Inspector
from edge_export.checkpoints.request import Request, load_source
from edge_export.convert.bundling import make_bundle
from edge_export.convert.samples import spread

FRAMES, EXPORT_IMAGES, ROUNDS = 16, 64, 12
_SETTLE_S = 0.05  # lets the last candidate's threads stop spinning
_OFFLINE = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLOv5_AUTOINSTALL": "false", "CI": "true"}


def time_ours(inspector: Inspector, frames: Sequence[Image]) -> tuple[list[float], int]:
    seconds, boxes = [], 0
    for frame in frames:
        started = time.perf_counter()
        result = inspector.inspect(frame)
        seconds.append(time.perf_counter() - started)
        if result.verdict == "error":
            raise click.ClickException(f"a frame was not inspected: {result.message}")
        boxes += len(result.detections)
    return seconds, boxes


@click.command(cls=options.Command)
@click.argument("checkpoint", type=options.PATH)
@click.argument("images", type=options.FOLDER)
@click.option("--peer", type=options.PATH, required=True, help="The Python of the environment that has yolov5.")
@click.option("--colour", is_flag=True, help="Send BGR frames instead of mono.")
def main(checkpoint: Path, images: Path, peer: Path, colour: bool) -> None:
    files = spread(find_images([images]), EXPORT_IMAGES)
    # Square and of one size, since the peer's exported models take nothing else.
    frames = np.stack([cv2.resize(read_image(file, gray=not colour), (512, 512)) for file in spread(files, FRAMES)])
    if colour and frames.ndim == 3:
        frames = np.stack([frames] * 3, axis=-1)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        source = load_source(Request(checkpoint, imgsz=(640, 640), channels=3 if colour else 1))
        bundle = make_bundle(source, scratch / "bundle", files, int8=True)
        ours = {}
        for backend in ("openvino", "onnxruntime"):
            for precision in PRECISIONS[backend]:
                with contextlib.suppress(BackendError):
                    ours[f"{backend} {precision}"] = Inspector(bundle, backend, precision)
        np.save(scratch / "frames.npy", frames)
        command = [peer, Path(__file__).with_name("yolov5_peer.py"), checkpoint, scratch / "frames.npy", scratch]
        # -I keeps this folder, with its own yolov5.py, off the peer's path.
        environment = os.environ | _OFFLINE | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
        with subprocess.Popen(
            [command[0], "-I", *command[1:]], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        ) as process:
            report(take_turns(process, ours, list(frames)))


def take_turns(
    peer: "subprocess.Popen[str]", ours: dict[str, Inspector], frames: Sequence[Image]
) -> dict[str, tuple[list[float], int]]:
    assert peer.stdin
    assert peer.stdout
    answers = (json.loads(line.removeprefix("ANSWER")) for line in peer.stdout if line.startswith("ANSWER"))
    turns = [("official", name) for name in next(answers)] + [("edge", name) for name in ours]
    seconds, boxes = defaultdict[str, list[float]](list), {}
    for round_number in range(ROUNDS + 1):
        for side, name in sorted(turns, key=lambda turn: turn[1]):
            time.sleep(_SETTLE_S)
            if side == "edge":
                taken, boxes[f"{side} {name}"] = time_ours(ours[name], frames)
            else:
                print(name, file=peer.stdin, flush=True)
                taken, boxes[f"{side} {name}"] = next(answers)
            seconds[f"{side} {name}"] += taken if round_number else []
    return {name: (seconds[name], boxes[name]) for name in sorted(seconds)}


def report(results: dict[str, tuple[list[float], int]]) -> None:
    print(describe_hardware())
    for name, (seconds, boxes) in results.items():
        print(f"{name:26} {summarize(seconds)}, {boxes} boxes")

    def best(side: str, precision: str) -> float:
        fitting = (times for name, (times, _) in results.items() if name.startswith(side) and name.endswith(precision))
        return min(map(statistics.median, fitting), default=float("nan"))

    for theirs, mine in (("f32", "f32"), ("bf16", "bf16"), ("int8", "int8"), ("bf16", "int8"), ("pytorch f32", "int8")):
        print(f"official {theirs} / edge {mine}: {best('official', theirs) / best('edge', mine):.2f}x")


if __name__ == "__main__":
    main()
