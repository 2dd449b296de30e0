"""Keeps ONNX Runtime, OpenVINO, NNCF and the Hugging Face client from calling home."""

import os
import sys


def disable() -> None:
    """Takes effect for the libraries imported after this call, whatever the environment says."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # OpenVINO and NNCF use a silent stub when this import fails. Their own switch is CI=true, which would
    # change how other programs in the process behave.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
