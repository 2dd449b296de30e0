"""The official YOLOv5 code on each of its CPU back ends. benchmarks/yolov5.py starts it, in its own environment.

Arguments: the checkpoint, an .npy file of frames, a scratch folder. For each back end named on standard input, it
prints the seconds that each frame took from pixels to boxes, and the number of boxes.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import openvino as ov
import torch
import yaml

sys.modules["openvino.runtime"] = ov  # the name that yolov5 imports

from yolov5.models.common import AutoShape, DetectMultiBackend  # noqa: E402
from yolov5.utils.augmentations import letterbox  # noqa: E402

SIZE = 640


def load_peers(checkpoint: str, frames: list[Any], scratch: Path) -> dict[str, Any]:
    eager, exported = DetectMultiBackend(checkpoint), DetectMultiBackend(checkpoint)
    exported.model.model[-1].export = True
    onnx_path = scratch / "peer.onnx"
    torch.onnx.export(exported.model, (torch.zeros(1, 3, SIZE, SIZE),), onnx_path, opset_version=17, dynamo=False)
    squares = [letterbox(np.broadcast_to(np.atleast_3d(f), (*f.shape[:2], 3)), SIZE, auto=False)[0] for f in frames]
    calibration = nncf.Dataset([square.transpose(2, 0, 1)[None].astype(np.float32) / 255 for square in squares])
    graph = ov.convert_model(onnx_path)
    quantised = nncf.quantize(ov.convert_model(onnx_path), calibration, preset=nncf.QuantizationPreset.MIXED)
    peers = {"pytorch f32": eager, "onnxruntime f32": DetectMultiBackend(str(onnx_path))}
    for precision, model in (("f32", graph), ("bf16", graph), ("int8", quantised)):
        folder = scratch / f"{precision}_openvino_model"
        ov.save_model(model, folder / "peer.xml", compress_to_fp16=False)
        (folder / "peer.yaml").write_text(yaml.safe_dump({"stride": int(eager.stride), "names": eager.names}))
        peer = peers[f"openvino {precision}"] = DetectMultiBackend(str(folder))
        if precision != "int8":
            peer.executable_network = ov.compile_model(
                folder / "peer.xml", "CPU", {"INFERENCE_PRECISION_HINT": precision}
            )
    return {name: AutoShape(peer, verbose=False) for name, peer in peers.items()}


def main() -> None:
    frames = list(np.load(sys.argv[2]))
    all_threads = torch.get_num_threads()
    peers = load_peers(sys.argv[1], frames, Path(sys.argv[3]))
    print("ANSWER", json.dumps(list(peers)), flush=True)
    for line in sys.stdin:
        name = line.strip()
        # PyTorch's idle threads would otherwise spin on the cores that the engine needs.
        torch.set_num_threads(all_threads if name.startswith("pytorch") else 1)
        seconds, boxes = [], 0
        for frame in frames:
            pixels = frame if frame.ndim == 2 else np.ascontiguousarray(frame[..., ::-1])
            started = time.perf_counter()
            boxes += len(peers[name](pixels, size=SIZE).xyxy[0])
            seconds.append(time.perf_counter() - started)
        print("ANSWER", json.dumps([seconds, boxes]), flush=True)


if __name__ == "__main__":
    main()
