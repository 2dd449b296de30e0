"""Turns trained PyTorch models into bundles. Runs on a workstation; a line PC does not need it."""

import edge  # noqa: F401  # turns vendor telemetry off before any of those libraries loads
