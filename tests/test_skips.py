"""`.ci/run` cannot pass by skipping."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SKIPS = {
    "test_one.py": "import pytest\ndef test_it(): pytest.skip('needs chromium')\ndef test_other(): pass",
    "test_whole.py": "import pytest\npytest.importorskip('absent')",
}


@pytest.mark.parametrize(("allowed", "status"), [("", 0), ("chromium|absent", 0), ("chromium", 1), ("absent", 1)])
def test_only_the_named_skips_are_allowed(tmp_path, allowed, status):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    for name, text in SKIPS.items():
        (tmp_path / name).write_text(text)
    environment = os.environ | {"EDGE_TEST_MAY_SKIP": allowed}
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, env=environment, capture_output=True)
    assert (done.returncode, b"must not be skipped" in done.stdout) == (status, bool(status)), done.stdout
