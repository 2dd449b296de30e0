"""A simulated camera, and a bundle trained on its parts."""

from pathlib import Path

BUNDLE = Path(__file__).with_name("demo.bundle")
