import os
from pathlib import Path

import pytest

import edge


@pytest.fixture(scope="session")
def data():
    """Real images and checkpoints, which are not part of the repository."""
    folder = Path(os.environ.get("EDGE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no test data at {folder}; set EDGE_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def demo_bundle():
    return Path(edge.__file__).parent / "demo" / "demo.bundle"
