"""Traces the real commands inside a network namespace that has nothing but loopback."""

import os
import shutil
import subprocess
import sys

import own_models
import pytest
import torch
from helpers import command

# What a user's shell may hold: no CI marker, and ONNX Runtime's telemetry asked for.
_UNSET = ("CI", "NNCF_CI", "PYTEST_CURRENT_TEST")


@pytest.fixture
def traced(tmp_path):
    if not shutil.which("strace") or subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("needs strace, and permission to make a network namespace")

    def trace(*arguments):
        """The attempts to reach an IP address, and the files that appeared in a new home folder."""
        home, log = tmp_path / "home", tmp_path / "trace"
        home.mkdir(exist_ok=True)
        environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
        environment |= {"HOME": str(home), "ORT_DISABLE_TELEMETRY": "0"}
        strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", log]
        subprocess.run(
            ["unshare", "-rn", *strace, *arguments], env=environment, check=True, capture_output=True, timeout=300
        )
        attempts = [line for line in log.read_text().splitlines() if "AF_INET" in line]
        return attempts + [path for path in home.rglob("*") if path.is_file()]

    return trace


@pytest.mark.parametrize("library", ["openvino", "onnxruntime"])
def test_the_trace_catches_the_libraries_left_to_themselves(traced, library):
    assert traced(sys.executable, "-c", f"import {library}, time; time.sleep(1)")


def test_the_runtime_stays_silent(traced, demo_bundle):
    assert traced(command("edge"), "doctor", demo_bundle) == []


def test_an_int8_export_stays_silent(traced, parts_folder, tmp_path):
    torch.export.save(
        torch.export.export(own_models.colour_net().eval(), (torch.zeros(1, 3, 32, 32),)), tmp_path / "m.pt2"
    )
    options = ["--labels", "a,b,ok", "--threshold", "0.01", "--int8", "--images", parts_folder]
    assert traced(command("edge-export"), tmp_path / "m.pt2", "-o", tmp_path / "b", *options) == []
