"""`make gpu-check`: parity of each GPU stage, then compute-sanitizer, then timings. It needs no network."""

import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile

from edge.gpu import sources
from edge.gpu.device import find_gpu, why_no_gpu

NEEDED = (
    "cupy",
    "pytest",
    "numpy",
    "cv2",
    "PIL",
    "numba",
    "onnx",
    "onnxruntime",
    "msgspec",
    "simplejpeg",
    "click",
    "psutil",
)
PYTEST = (sys.executable, "-m", "pytest", "-q", "-rsf", "-p", "no:cacheprovider")
KERNEL_TESTS = ("tests/gpu/test_kernels.py", "tests/gpu/test_descriptors.py", "tests/gpu/test_pipeline.py")
SANITIZER_LIMIT_S = 900 if platform.machine() == "aarch64" else 180
RTX_RUNS_ON = ("7.5", "8.0", "8.6", "8.9", "12.0", "12.1")


def installed(name):
    return importlib.util.find_spec(name) is not None


def tensorrt_for(gpu):
    """The library that can run an engine on this GPU, if one is installed."""
    if installed("tensorrt"):
        return "TensorRT"
    return "TensorRT-RTX" if installed("tensorrt_rtx") and gpu.capability in RTX_RUNS_ON else None


def kernels_of(source):
    return re.findall(r"^KERNEL (?:__launch_bounds__\(.*?\)\s+)?(\w+)", sources.read(source), re.MULTILINE)


def outcome(command, **options):
    try:
        return "FAILED" if subprocess.run(command, **options).returncode else "ok"
    except subprocess.TimeoutExpired as error:
        return f"FAILED: not finished in {error.timeout:.0f} s"


def sanitize():
    if not (program := shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")):
        return {"compute-sanitizer": "skipped: it is not installed"}
    command = program, "--error-exitcode", "1", "--report-api-errors", "no"
    if outcome([*command, sys.executable, "-c", "import cupy; cupy.zeros(1).get()"]) != "ok":
        return {"compute-sanitizer": "skipped: it cannot attach to this GPU (see above)"}
    options = {"env": {**os.environ, "EDGE_TEST_WITHOUT_POOL": "1"}, "timeout": SANITIZER_LIMIT_S}
    # Only the descriptors use shared memory. The libraries' own kernels report hazards that are not ours.
    ours = [word for name in kernels_of("descriptors/stages") for word in ("--kernel-name", f"kne={name}")]
    runs = {"memcheck": (*PYTEST, *KERNEL_TESTS), "racecheck": (*ours, *PYTEST, "tests/gpu/test_descriptors.py")}
    return {tool: outcome([*command, "--tool", tool, *rest], **options) for tool, rest in runs.items()}


def main():
    if not (gpu := find_gpu()):
        return f"Nothing was checked: {why_no_gpu()}."
    if missing := [name for name in NEEDED if not installed(name)]:
        return f"Nothing was checked: {', '.join(missing)} must be installed; see docs/gpu-status.md."
    if not (tensorrt_for(gpu) or installed("torch")):
        return "Nothing was checked: the engine's slot needs TensorRT, or PyTorch to stand in."
    parity = f"parity, with {tensorrt_for(gpu) or 'a PyTorch stand-in, as no TensorRT for this GPU is installed'}"
    with tempfile.TemporaryDirectory() as engines:
        os.environ["EDGE_TEST_ENGINES"] = engines  # so that none is built under the sanitizer
        results = {parity: outcome([*PYTEST, "tests/gpu", "--ignore=tests/gpu/test_without_a_gpu.py"])}
        results |= sanitize()
    results["timings"] = outcome([sys.executable, "benchmarks/gpu_stages.py"])
    print(f"\n{gpu}", *(f"  {step}: {result}" for step, result in results.items()), sep="\n")
    return any(result.startswith("FAILED") for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
