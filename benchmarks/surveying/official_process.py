"""The official YOLOv5 code on each of its back ends. It runs in the peer's own environment, with no network.

Each line of input is a call, as a JSON list: a method of `Peer`, and its arguments. Each gets one line of output.
"""

import contextlib
import functools
import itertools
import json
import os
import pathlib
import sys
import time
from pathlib import Path
from typing import Any

ANSWERS = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)  # the libraries print as they please

import cv2  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
import yaml  # noqa: E402

with contextlib.suppress(ModuleNotFoundError):  # a GPU's peer does without
    import openvino as ov

    sys.modules["openvino.runtime"] = ov  # the name that yolov5 imports
vars(pathlib)["WindowsPath"] = pathlib.PosixPath  # for a checkpoint that was saved on Windows

from yolov5.models.common import AutoShape, DetectMultiBackend  # noqa: E402
from yolov5.utils.augmentations import letterbox  # noqa: E402

SIZE = 640
ALL_THREADS = torch.get_num_threads()


@functools.lru_cache(maxsize=8)
def load(checkpoint: str, exports: str, engine: str) -> Any:
    backend, precision = engine.split()
    if precision == "fp16":
        # It looks for every file on a hub first, through a client older than the one beside a recent PyTorch.
        for name in ("models.common", "utils.downloads"):
            vars(sys.modules[f"yolov5.{name}"])["attempt_download_from_hub"] = lambda *_, **__: None
        return DetectMultiBackend(checkpoint, device=torch.device("cuda"), fp16=True)
    if backend != "openvino":
        return DetectMultiBackend(checkpoint if backend == "pytorch" else f"{exports}/peer.onnx")
    folder = Path(exports, "int8_openvino_model" if precision == "int8" else "float_openvino_model")
    model = DetectMultiBackend(str(folder))
    if precision in ("f32", "bf16"):
        model.executable_network = ov.compile_model(folder / "peer.xml", "CPU", {"INFERENCE_PRECISION_HINT": precision})
    return model


class Peer:
    def export(self, checkpoint: str, samples: str | None, width: int, height: int, exports: str) -> None:
        """With `samples`, also to INT8."""
        model, file = DetectMultiBackend(checkpoint), Path(exports, "peer.onnx")
        model.model.model[-1].export = True
        torch.onnx.export(model.model, (torch.zeros(1, 3, height, width),), file, opset_version=17, dynamo=False)

        def as_input(sample: Path) -> Any:
            padded = letterbox(cv2.imread(str(sample)), (height, width), auto=False)[0]
            return padded[..., ::-1].transpose(2, 0, 1)[None].astype(np.float32) / 255

        graphs = {"float": ov.convert_model(file)}
        if samples:
            import nncf

            calibration = nncf.Dataset(sorted(Path(samples).iterdir()), as_input)
            graphs["int8"] = nncf.quantize(ov.convert_model(file), calibration, preset=nncf.QuantizationPreset.MIXED)
        for name, graph in graphs.items():
            folder = Path(exports, f"{name}_openvino_model")
            ov.save_model(graph, folder / "peer.xml", compress_to_fp16=False)
            (folder / "peer.yaml").write_text(yaml.safe_dump({"stride": int(model.stride), "names": model.names}))

    def choose(self, checkpoint: str, exports: str, engine: str, square: bool, threshold: float) -> None:
        # PyTorch's idle threads would otherwise spin on the cores that the engine needs.
        torch.set_num_threads(ALL_THREADS if engine.startswith("pytorch") else 1)
        self._model = AutoShape(load(checkpoint, exports, engine), verbose=False)
        self._model.conf = threshold
        if square:  # it pads to a multiple of its stride, and a square export takes nothing else
            self._model.stride = SIZE

    def look_at(self, frames: str) -> list[Any]:
        """Sets what `turn` times. It wants RGB, and gets that for free."""
        rgb = [frame if frame.ndim == 2 else np.ascontiguousarray(frame[..., ::-1]) for frame in np.load(frames)]
        self._frames = itertools.cycle(rgb)
        return self.boxes(rgb)

    def boxes(self, images: list[Any]) -> list[Any]:
        """For each array or file name: x1, y1, x2, y2, score and class of each box."""
        return [self._model(image, size=SIZE).xyxy[0].tolist() for image in images]

    def turn(self, seconds: float) -> list[float]:
        if seconds:
            self._model(next(self._frames), size=SIZE)
        taken: list[float] = []
        while not taken or sum(taken) < seconds:
            frame, started = next(self._frames), time.perf_counter()
            self._model(frame, size=SIZE)
            taken.append(time.perf_counter() - started)
        return taken


if __name__ == "__main__":
    peer = Peer()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(peer, method)(*arguments)), file=ANSWERS)
