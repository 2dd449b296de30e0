"""The wheel, unpacked beside this environment's libraries. slow_installs.py makes real environments."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import setuptools
from installed import assert_the_demo_runs_and_the_units_install

ROOT = Path(__file__).parents[1]
PACKAGES = {"edge": ROOT / "edge", "edge_export": ROOT / "export" / "edge_export"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(
        ROOT, folder / "source", symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info")
    )
    subprocess.run([sys.executable, "-m", "build", "-wn", "-o", folder, source], check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def files_below(package):
    return {
        Path(folder, name).relative_to(package)
        for folder, _, names in os.walk(package, followlinks=True)
        for name in names
        if "__pycache__" not in folder
    }


def test_the_wheel_holds_every_file_of_both_packages_and_nothing_else(site):
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == PACKAGES.keys()
    for name, package in PACKAGES.items():
        assert files_below(site / name) == files_below(package)
    assert {".cu", ".cuh", ".html", ".js", ".onnx", ".service", ".toml"} < {
        p.suffix for p in files_below(site / "edge")
    }


def test_the_wheel_runs_outside_the_checkout_without_pytorch(site, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    program = f"import edge.cli; assert edge.__file__.startswith({str(site)!r}); edge.cli.main()"
    environment = {**os.environ, "PYTHONPATH": f"{site}:{tmp_path}"}
    assert_the_demo_runs_and_the_units_install([sys.executable, "-c", program], tmp_path, environment)


@pytest.mark.parametrize(("present", "asks"), [("onnxruntime", True), ("onnxruntime_gpu", False)])
def test_onnx_runtime_for_the_cpu_is_not_required_beside_the_build_for_gpus(tmp_path, present, asks):
    """slow_installs.py shows what pip makes of it."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    (next(tmp_path.glob("lib/*/site-packages")) / f"{present}-1.32.0.dist-info").mkdir()
    program = "import runpy, setuptools; setuptools.setup = lambda **given: print(given); runpy.run_path('setup.py')"
    environment = {"PYTHONPATH": str(Path(setuptools.__file__).parents[1])}
    required = subprocess.check_output([tmp_path / "bin/python", "-c", program], cwd=ROOT, env=environment, text=True)
    assert ("'numpy" in required, "'onnxruntime" in required) == (True, asks)
