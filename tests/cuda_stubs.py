"""CUDA libraries that report one GPU and compute nothing, over which the real onnxruntime-gpu opens sessions.

That shows which graphs its CUDA provider takes whole, and which CUDA calls it makes.
"""

import atexit
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

PACKAGE = Path(os.environ.get("EDGE_TEST_ONNXRUNTIME_GPU") or Path(sys.prefix, "onnxruntime-gpu"))
_PROVIDER = PACKAGE / "onnxruntime" / "capi" / "libonnxruntime_providers_cuda.so"
_DOUBLES = Path(__file__).with_name("gpu") / "doubles"
_BEHAVIOUR = Path(__file__).with_suffix(".c")
_CUDA_NAME = re.compile(r"_*(cuda|cublas|cudnn|curand|cufft|nvrtc|cu)[A-Z]\w*")


def run_over_stubs(program, *arguments):
    """In a Python that imports onnxruntime-gpu, and the double of CuPy. Returns what it printed."""
    if not _PROVIDER.exists():
        pytest.skip(f"onnxruntime-gpu is not in {PACKAGE}; make test puts it there")
    path = os.pathsep.join([str(PACKAGE), str(_DOUBLES), os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep)
    environment = {"PYTHONPATH": path, "LD_LIBRARY_PATH": str(_libraries()), "CACHE_DIRECTORY": str(_libraries())}
    # It would load the real libraries, which PyTorch brings.
    program = f"import onnxruntime; onnxruntime.preload_dlls = lambda: None\n{program}"
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@functools.cache
def _libraries():
    """One library under all the names. Whatever cuda_stubs.c does not define only succeeds."""
    folder = Path(tempfile.mkdtemp(prefix="cuda-stubs-"))
    atexit.register(shutil.rmtree, folder)
    tables = subprocess.check_output(["objdump", "--private-headers", "--dynamic-syms", _PROVIDER], text=True)
    needed = re.findall(r"NEEDED +(lib(?:cu|nv)\S+)", tables)
    names = {line.split()[-1] for line in tables.splitlines() if "*UND*" in line}
    # It looks cuDNN's functions up by name, once it runs.
    names |= set(subprocess.check_output(["grep", "-aoP", r"\x00\Kcudnn[A-Z]\w+", _PROVIDER], text=True).split())
    rest = "".join(
        f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in names if _CUDA_NAME.fullmatch(name)
    )
    (folder / "rest.c").write_text(rest)
    library = folder / "libstubs.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, _BEHAVIOUR, folder / "rest.c"], check=True)
    for name in (*needed, "libcudnn.so", "libcudnn.so.9"):
        (folder / name).symlink_to(library.name)
    return folder
