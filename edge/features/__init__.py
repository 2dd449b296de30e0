"""Statistical descriptors of a gray frame, defined in docs/descriptors.md.

`passes` read pixels and return counts and sums; `formulas` turn those into descriptors; `catalogue` says which needs
which. Numba is imported only when an `Extractor` is made.
"""

from edge.features.catalogue import NAMES, VERSION
from edge.features.extractor import Extractor, describe

__all__ = ["NAMES", "VERSION", "Extractor", "describe"]
