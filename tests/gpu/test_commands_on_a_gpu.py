"""The commands, in processes that find the doubles on their PYTHONPATH."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from gpu.conftest import WITH_DOUBLES
from helpers import run

ROOT = Path(__file__).parents[2]


@pytest.fixture
def environment(machine, tmp_path):
    return {"PYTHONPATH": WITH_DOUBLES, "CACHE_DIRECTORY": str(tmp_path)}


def test_an_engine_from_edge_build_serves_without_another_build(environment, demo_bundle, parts_folder):
    run("edge", "build", demo_bundle, env=environment)
    done = run("edge", "inspect", demo_bundle, parts_folder / "bad" / "00.png", "--json", env=environment)
    result = json.loads(done.stdout)
    assert (result["verdict"], result["backend"], result["precision"], done.stderr) == ("fail", "tensorrt", "fp16", "")


def test_doctor_reports_each_back_end(environment, demo_bundle):
    report = run("edge", "doctor", demo_bundle, env=environment).stdout
    assert "Pretended GPU (compute capability 9.0)" in report
    assert re.search(r"tensorrt +fp16 +ok .*output diff .*p99 .* MB of the GPU in use +<- auto", report)
    assert re.search(r"onnxruntime-cuda f32 +unusable: .*onnxruntime-gpu", report)


def test_doctor_marks_the_cpu_where_auto_finds_it_faster(environment, demo_bundle):
    report = run("edge", "doctor", demo_bundle, env={**environment, "EDGE_TEST_DOUBLES": "slow"}).stdout
    (chosen,) = re.findall(r"(\S+) +\w+ +ok .*<- auto", report)
    assert (chosen in ("openvino", "onnxruntime"), "tensorrt         fp16  ok" in report) == (True, True)


def test_the_timings_script_runs_and_agrees_with_its_peers_without_the_daemons_libraries(machine):
    script = """
import runpy, sys
sys.modules.update(dict.fromkeys(["zmq", "openvino", "pydantic"]))
runpy.run_path("tests/conftest.py")
runpy.run_path("benchmarks/gpu_stages.py", run_name="__main__")
"""
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([WITH_DOUBLES, str(ROOT / "tests")]),
    }
    report = subprocess.check_output([sys.executable, "-c", script, "--rounds=1"], cwd=ROOT, env=environment, text=True)
    assert len(re.findall("target 0", report)) == 5


def test_gpu_check_does_not_pass_without_a_gpu(machine):
    done = subprocess.run(["make", "gpu-check", "WHEELS="], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "Nothing was checked: no NVIDIA GPU" in done.stderr) == (2, True)
