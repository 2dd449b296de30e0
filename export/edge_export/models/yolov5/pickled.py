"""A pickled `torch.nn.Module`, read piece by piece so that nothing in it goes unnoticed."""

from typing import Any

import torch

from edge_export.record import Record
from edge_export.source import ExportError

# Left by training and by the FLOP counter; they do not affect the output.
_BOOKKEEPING = {"num_batches_tracked", "total_ops", "total_params"}
_REQUIRED = object()


def is_layer(candidate: object) -> bool:
    return isinstance(candidate, Record) and isinstance(candidate.state.get("_modules"), dict)


class PickledLayer:
    def __init__(self, record: Record, place: str = "") -> None:
        self.module, self.name, self.place = record.module, record.name, place
        self._state = record.state
        self._children = _present(record.state.get("_modules"))
        self._weights = _present(record.state.get("_parameters")) | _present(record.state.get("_buffers"))
        loose = {key for key, value in record.state.items() if isinstance(value, torch.Tensor)}
        self._unread = {*self._children, *self._weights, *loose} - _BOOKKEEPING

    def refusal(self, reason: str) -> ExportError:
        return ExportError(f"{self.place or 'the model'} ({self.module}.{self.name}) cannot be converted: {reason}")

    def has(self, key: str) -> bool:
        return key in self._children or key in self._weights

    def child(self, key: str) -> "PickledLayer":
        return PickledLayer(self._take(self._children, key, Record), f"{self.place}.{key}".lstrip("."))

    def children(self) -> list["PickledLayer"]:
        return [self.child(key) for key in self._children]

    def weight(self, key: str) -> torch.Tensor:
        weight: torch.Tensor = self._take(self._weights, key, torch.Tensor).float()
        if not weight.isfinite().all():
            raise self.refusal(f"its {key} holds NaN or infinity; the training diverged, so use an earlier checkpoint")
        return weight

    def optional_weight(self, key: str) -> torch.Tensor | None:
        return self.weight(key) if self.has(key) else None

    def setting(self, key: str, default: object = _REQUIRED) -> Any:
        return self._take(self._state, key, object) if key in self._state or default is _REQUIRED else default

    def pair(self, key: str) -> tuple[int, int]:
        """A setting that PyTorch takes as one number, or as one for height and one for width."""
        value = self.setting(key)
        vertical, horizontal = value if isinstance(value, tuple | list) else (value, value)
        return int(vertical), int(horizontal)

    def require(self, key: str, *supported: object) -> None:
        """The first supported value is also the default, for layers saved before PyTorch had the setting."""
        if (value := self.setting(key, supported[0])) not in supported:
            raise self.refusal(f"its {key} is {value!r}, and only {supported[0]!r} is supported")

    def ignore(self, *keys: str) -> None:
        self._unread -= set(keys)

    def finish(self) -> None:
        """Forks often keep a class's name and add to it."""
        if self._unread:
            raise self.refusal(f"it has {', '.join(sorted(self._unread))}, which the standard layer lacks")

    def _take(self, pieces: dict[str, Any], key: str, kind: type) -> Any:
        if key not in pieces or not isinstance(pieces[key], kind):
            raise self.refusal(f"it lacks the standard layer's {key}")
        self._unread.discard(key)
        return pieces[key]


def _present(pieces: dict[str, Any] | None) -> dict[str, Any]:
    return {key: piece for key, piece in (pieces or {}).items() if piece is not None}
