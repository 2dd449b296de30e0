import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_outside_the_checkout_without_pytorch(tmp_path, parts_folder):
    source = shutil.copytree(
        ROOT, tmp_path / "source", symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info")
    )
    subprocess.run([sys.executable, "-m", "build", "-wn", "-o", tmp_path, source], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = wheel.namelist()
        wheel.extractall(tmp_path / "site")
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"edge", "edge_export"}
    assert {"edge/systemd/edge.service", "edge/systemd/edge@.service", "edge_export/cli/export.py"} <= set(names)
    assert any(name.startswith("edge/configs/") for name in names)
    script = f"""
import sys
sys.modules["torch"] = None
import edge
assert edge.__file__.startswith({str(tmp_path)!r})
print(edge.Inspector("edge/demo/demo.bundle").inspect_file({str(parts_folder / "bad" / "00.png")!r}).verdict)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "site", text=True) == "fail\n"
