"""The commands, in processes that find the doubles on their PYTHONPATH."""

import json
import re

import pytest
from gpu.conftest import WITH_DOUBLES
from helpers import run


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
