"""`make install-check`: real environments, from the package index. The git URL installs the last commit."""

import email
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from installed import assert_the_demo_runs_and_the_units_install
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def gather(folder, **target):
    environment = {**os.environ, "PYTHON": sys.executable, **target}
    subprocess.run(["sh", ROOT / "deploy/wheels.sh", folder], env=environment, check=True)
    return folder


def install_offline(wheels, prefix):
    command = ["unshare", "-rn", "sh", wheels / "install.sh", prefix]
    return subprocess.run(command, env={**os.environ, "PYTHON": sys.executable}, capture_output=True, text=True)


def assert_works(prefix, folder):
    assert not list(prefix.glob("lib/*/site-packages/torch"))
    assert_the_demo_runs_and_the_units_install([prefix / "bin/edge"], folder)
    assert f"ExecStart={prefix}/bin/edge serve" in (folder / "etc/systemd/system/edge.service").read_text()


def missing_from(wheels, machine):
    """The requirements that no wheel meets, on a machine with these markers."""
    held, needed = {}, []
    for path in wheels.glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            (name,) = (name for name in wheel.namelist() if name.endswith("info/METADATA") and name.count("/") == 1)
            facts = email.message_from_bytes(wheel.read(name))
        held[canonicalize_name(facts["Name"])] = facts["Version"]
        needed += map(Requirement, facts.get_all("Requires-Dist", []))
    return {
        need.name
        for need in needed
        if not need.marker or need.marker.evaluate({**machine, "extra": ""})
        if not (version := held.get(canonicalize_name(need.name))) or version not in need.specifier
    }


def test_from_a_git_url(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "-q", f"git+{ROOT.as_uri()}"], cwd=tmp_path, check=True)
    assert_works(tmp_path / "venv", tmp_path)


def test_from_wheels_with_no_network(tmp_path):
    done = install_offline(gather(tmp_path / "USB stick"), tmp_path / "venv")
    assert done.returncode == 0, done.stderr
    assert_works(tmp_path / "venv", tmp_path)


def providers_in(prefix):
    program = "import onnxruntime; print(onnxruntime.get_available_providers())"
    return subprocess.check_output([prefix / "bin/python", "-I", "-c", program], text=True)


def test_reinstalling_leaves_onnx_runtime_for_gpus_in_place(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", prefix := tmp_path / "venv"], check=True)

    def pip(*arguments):
        subprocess.run([prefix / "bin/python", "-I", "-m", "pip", "-q", *arguments], check=True)

    pip("install", ROOT)
    assert "CUDA" not in providers_in(prefix)
    pip("uninstall", "-y", "onnxruntime")
    pip("install", "onnxruntime-gpu")
    for flags in ([], ["--upgrade"], ["--force-reinstall"]):
        pip("install", *flags, ROOT)
        assert "CUDA" in providers_in(prefix)
    assert install_offline(gather(tmp_path / "wheels"), prefix).returncode == 0
    assert "CUDA" in providers_in(prefix)


def test_wheels_with_onnx_runtime_for_gpus_replace_the_cpus(tmp_path):
    for also in ("", "onnxruntime-gpu"):
        done = install_offline(gather(tmp_path / "wheels", ALSO=also), tmp_path / "venv")
        assert done.returncode == 0, done.stderr
        assert ("CUDA" in providers_in(tmp_path / "venv")) == bool(also)
    assert len(list(tmp_path.glob("venv/lib/*/site-packages/onnxruntime*.dist-info"))) == 1


@pytest.mark.parametrize("python", ["3.10", "3.14"])
def test_the_wheels_for_an_arm_machine_are_complete_and_refused_here(tmp_path, python):
    wheels = gather(tmp_path / "wheels", FOR_PYTHON=python, FOR_ARCH="aarch64", FOR_GLIBC="2.35")
    assert all("aarch64" in path.name or path.stem.endswith("-any") for path in wheels.glob("*.whl"))
    machine = {"python_version": python, "python_full_version": f"{python}.1", "platform_machine": "aarch64"}
    assert missing_from(wheels, machine) == set()
    if os.uname().machine != "aarch64":
        assert f"The wheels are for Python {python}, aarch64" in install_offline(wheels, tmp_path / "venv").stderr
    next(wheels.glob("pyzmq*")).unlink()
    assert missing_from(wheels, machine) == {"pyzmq"}
