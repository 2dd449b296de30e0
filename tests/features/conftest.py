import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from edge.features import Extractor
from edge.imaging.files import read_image


@pytest.fixture(scope="session")
def stock():
    """The reference implementation, which the benchmark also times."""
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "stock_descriptors.py"))


@pytest.fixture(scope="session")
def extractor():
    return Extractor()


@pytest.fixture
def part():
    """A drawn disc with a pit, a scratch and noise; 149x131, so that every pyramid level has an odd side."""
    return read_image(Path(__file__).with_name("part.png"))
