"""TensorRT. `edge build` makes engines; this release does not run them."""

from edge.backends import Precision
from edge.errors import BackendError


class Runner:
    def __init__(self, graph: bytes, precision: Precision, threads: int | None) -> None:
        raise BackendError("this release builds TensorRT engines (edge build) but does not run them")
