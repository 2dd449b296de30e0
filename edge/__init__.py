"""A visual inspection runtime for production lines."""

import importlib
from typing import TYPE_CHECKING

from edge import telemetry

if TYPE_CHECKING:
    from edge.errors import EdgeError
    from edge.frame import Frame
    from edge.inspector import Inspector
    from edge.result import Result

__all__ = ["EdgeError", "Frame", "Inspector", "Result"]
_HOMES = {"EdgeError": "errors", "Frame": "frame", "Inspector": "inspector", "Result": "result"}

telemetry.disable()


def __getattr__(name: str) -> object:
    # Imported on first use, so that `--help` does not wait for NumPy and OpenCV.
    if name not in _HOMES:
        raise AttributeError(f"module 'edge' has no attribute {name!r}")
    return getattr(importlib.import_module(f"edge.{_HOMES[name]}"), name)
