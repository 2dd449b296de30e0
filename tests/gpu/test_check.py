"""`make gpu-check` itself, briefly and on the doubles."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import handmade
import pytest
from cuda_stubs import PACKAGE
from gpu.check import PARTS, with_cuda_libraries
from gpu.conftest import WITH_DOUBLES

from edge.imaging.preprocess import Preprocess

ROOT = Path(__file__).parents[2]
# Runs the program after its options, as compute-sanitizer does, and then reports what FOUND says.
SANITIZER = """#!/bin/sh
tool=; while [ "${1#--}" != "$1" ]; do [ "$1" != --tool ] || tool=$2; shift 2; done
"$@" && [ "$tool" != "${FOUND:-nothing}" ]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a small detector in YOLOv5n's place."""
    folder = tmp_path_factory.mktemp("check")
    (images := folder / "models/yolov5n/images").mkdir(parents=True)
    handmade.detector(images.with_name("model.bundle"), Preprocess(64, 64, 3, "letterbox"))
    images.with_name("source.txt").write_text("handmade")
    for seed in range(6):
        cv2.imwrite(str(images / f"{seed}.png"), handmade.scene((64, 64, 3), seed % 2, seed))
    (folder / "compute-sanitizer").write_text(SANITIZER)
    (folder / "compute-sanitizer").chmod(0o755)
    return folder


def check(folder, parts="", options="", models="models", **settings):
    """Its exit status, its output, and each part's rows by name."""
    shutil.rmtree(results := folder / "results", ignore_errors=True)
    environment = {
        **os.environ,
        "PYTHONPATH": WITH_DOUBLES,
        "EDGE_TEST_DOUBLES": "cuda-provider",
        "EDGE_TEST_DATA": str(folder),
        "CACHE_DIRECTORY": str(folder / "cache"),
        "PATH": f"{folder}:{os.environ['PATH']}",
        **settings,
    }
    options = f"OPTIONS=--brief --results {results} --models {folder / models} {options}"
    command = ["make", "gpu-check", "WHEELS=", f"ONLY={parts}", options]
    done = subprocess.run(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    sheets = {file.stem: json.loads(file.read_text())["rows"] for file in results.glob("*.json")}
    return done.returncode, done.stdout, {part: {row["row"]: row for row in rows} for part, rows in sheets.items()}


@pytest.fixture
def detector_alone(machine, folder, tmp_path):
    """The arguments for a machine without PyTorch, which therefore has no other model."""
    shutil.copytree(folder / "models/yolov5n", tmp_path / "models/yolov5n")
    return {"models": tmp_path / "models", "EDGE_TEST_DOUBLES": "without:torch"}


def test_every_part_runs_and_writes_its_figures(machine, folder):
    status, output, sheets = check(folder, options="--model yolov5n")
    assert (status, set(sheets)) == (0, set(PARTS)), output
    others = {name for rows in sheets.values() for name, row in rows.items() if row["outcome"] != "ok"}
    assert {name for name in others if not name.endswith((" fp16", "PyTorch FP16"))} == {"the default classifier"}
    assert sheets["training"]["the default classifier"]["fresh_parts"]
    for backend in ("tensorrt", "onnxruntime-cuda"):
        assert sheets["selftest"][f"yolov5n, {backend} f32"]["output_error"] < 1e-3
        assert sheets["verdicts"][f"yolov5n, {backend} f32"]["differ_outside_the_band"] == 0
        assert sheets["station"][f"yolov5n, {backend}"]["killed_frame"] == "worker_fault"
        assert sheets["timings"][f"yolov5n, {backend}, through the daemon"]["at_half_load"]["samples"]
    assert "one CUDA graph" in sheets["selftest"]["yolov5n, onnxruntime-cuda f32"]["log"][0]
    assert sheets["sanitizer"]["racecheck"]["tests"] == sheets["tests"]["tests/gpu"]["tests"] == 1
    assert str(sheets["stages"]).count("target 0") == 5


def test_a_model_is_made_when_a_part_needs_it(machine, folder, tmp_path):
    status, output, sheets = check(folder, "verdicts", "--model generator", tmp_path)
    assert status == 0, output
    assert sheets["verdicts"]["generator, onnxruntime-cuda f32"]["images"] == "drawn by the simulator"


def test_what_is_missing_is_skipped_and_named(folder, detector_alone):
    detector_alone["EDGE_TEST_DOUBLES"] += ",zmq,pydantic,openvino"
    status, output, sheets = check(folder, "verdicts station timings training", **detector_alone)
    assert status == 0, output
    assert sheets["verdicts"]["yolov5n, tensorrt f32"]["verdicts"] == {"pass": 3, "fail": 3, "error": 0}
    assert sheets["verdicts"]["onnxruntime-cuda"]["outcome"] == "skipped"
    assert sheets["verdicts"]["making generator"]["why"] == "torch is not installed"
    assert sheets["station"]["the part as a whole"]["why"] == "zmq is not installed"
    assert sheets["timings"]["yolov5n, tensorrt"]["cpu_runs"] == "onnxruntime f32"
    status, output, _ = check(folder, "training", **detector_alone)
    assert (status, "Nothing was checked: every row was skipped" in output) == (2, True)


def test_it_does_not_pass_on_its_other_parts_when_no_back_end_is_installed(folder, detector_alone):
    detector_alone["EDGE_TEST_DOUBLES"] += ",tensorrt"
    status, _, sheets = check(folder, "verdicts", **detector_alone)
    assert (status, {row["outcome"] for row in sheets["verdicts"].values()}) == (2, {"failed"})


def test_a_finding_of_the_sanitizer_or_a_hang_fails_it(folder, detector_alone):
    status, _, sheets = check(folder, "sanitizer", FOUND="racecheck", **detector_alone)
    assert (status, [row["outcome"] for row in sheets["sanitizer"].values()]) == (2, ["ok", "failed"])
    status, _, sheets = check(folder, "verdicts", "--limit-s 0", **detector_alone)
    assert (status, sheets["verdicts"]["the part as a whole"]["why"]) == (2, "it did not finish in 0 s")


def test_a_verdict_that_differs_from_the_cpus_fails_its_row(folder):
    from gpu.proof.models import Model
    from gpu.proof.verdicts import OnTheCpu

    from edge import Inspector

    cpu, figures = OnTheCpu(model := Model(folder / "models/yolov5n", brief=True)), {}
    stale = Inspector(model.bundle, "onnxruntime").inspect(cpu.frames[0])
    with pytest.raises(AssertionError, match="verdicts differ"):
        cpu.require_agreement(dict.fromkeys(range(6), stale), figures)
    assert figures["differ_outside_the_band"] == 3


@pytest.mark.skipif(not PACKAGE.exists(), reason="make test fetches onnxruntime-gpu")
def test_an_onnx_runtime_that_was_brought_along_finds_the_machines_cudnn():
    """PyTorch's is the one here."""
    program = "import onnxruntime; onnxruntime.preload_dlls(); print(open('/proc/self/maps').read())"
    environment = with_cuda_libraries() | {"PYTHONPATH": str(PACKAGE)}
    loaded = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert ("libcudnn.so.9" in loaded, "Failed to load" in loaded) == (True, False)


def test_it_does_not_pass_without_a_gpu(machine):
    done = subprocess.run(["make", "gpu-check", "WHEELS="], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "Nothing was checked: no NVIDIA GPU" in done.stderr) == (2, True)
