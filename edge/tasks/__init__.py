"""Model outputs to evidence, and evidence to a verdict."""

from edge.tasks.classify import Classify
from edge.tasks.detect import Detect

__all__ = ["Classify", "Detect", "Task"]

Task = Classify | Detect
