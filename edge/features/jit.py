"""How kernels are compiled: for one signature, when their module is imported, and through a cache on disk."""

import logging
import pickle
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from edge.cache import cache_directory

_Function = TypeVar("_Function", bound=Callable[..., Any])
_log = logging.getLogger(__name__)
_config: Any = numba.config
_reported = False


def reads(dtype: str, dimensions: int) -> Any:
    """The type of a contiguous array that a kernel only reads. A writable one passes for it too."""
    return numba.types.Array(getattr(numba.types, dtype), dimensions, "C", readonly=True)


GRAY = reads("uint8", 2)
LEVEL = reads("uint16", 2)
SUMS = reads("float64", 1)
INTEGER = numba.types.int64
REAL = numba.types.float64


def kernel(*arguments: Any, reorder: bool = False) -> Callable[[_Function], _Function]:
    """Compiles now, and never again. `reorder` lets floating-point sums be regrouped, so that they vectorise.

    A kernel calls no kernel of another module: Numba's cache would not notice a change there.
    """
    fastmath = {"reassoc", "nsz", "nnan"} if reorder else False

    def build(function: _Function, cache: bool) -> _Function:
        jit = numba.njit([arguments], cache=cache, nogil=True, error_model="numpy", fastmath=fastmath)
        return cast(_Function, jit(function))

    def build_with_cache(function: _Function) -> _Function:
        configured = _config.CACHE_DIR
        try:
            _config.CACHE_DIR = configured or str(cache_directory() / "numba")
            return build(function, cache=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
            # No writable folder, a full disk or a file cut short by a power loss must not stop a line.
            _report_once(error, _config.CACHE_DIR)
            return build(function, cache=False)
        finally:
            _config.CACHE_DIR = configured

    return build_with_cache


def _report_once(error: Exception, folder: str) -> None:
    global _reported
    if not _reported:
        _log.warning("descriptors are compiled at every start; make %s writable, or delete it (%s)", folder, error)
    _reported = True
