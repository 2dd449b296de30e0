"""The results that the PLC has not acknowledged."""

from collections import deque
from typing import NamedTuple

from edge.sinks.plc.registers import MAX_DOUBLE_WORD, MAX_SIGNED_WORD, SLOTS


class _Held(NamedTuple):
    judged_at: float
    fields: tuple[int, ...]
    age_ms: int = 0


class Buffer:
    """A result gets the next ticket when it moves into a slot. It leaves by that ticket, or is counted as lost.

    Not thread-safe.
    """

    def __init__(self, size: int, keep_s: float, first_ticket: int = 1) -> None:
        self.first_ticket = first_ticket
        self.acknowledged = self.lost = 0
        self._keep_s = keep_s
        self._slots: deque[_Held] = deque()
        self._behind: deque[_Held] = deque(maxlen=size - SLOTS)
        self._read = 0  # leading slots that have been read

    def __len__(self) -> int:
        return len(self._slots) + len(self._behind)

    def add(self, judged_at: float, fields: tuple[int, ...]) -> None:
        """When full, the oldest behind the slots goes: its part is nearest the gate, and no PLC has seen it."""
        self.lost += len(self._behind) == self._behind.maxlen
        (self._slots if len(self._slots) < SLOTS else self._behind).append(_Held(judged_at, fields))

    def add_old(self, now: float, fields: tuple[int, ...]) -> None:
        """For a part that has long gone. It gets the highest age, and is left out rather than hold up a live one."""
        if len(self._slots) < SLOTS // 2:
            self._slots.append(_Held(now, fields, MAX_SIGNED_WORD))

    def expire(self, now: float) -> None:
        """Ids come round again, so an old pass must not wait for a new part."""
        while self._slots and now - self._slots[0].judged_at > self._keep_s:
            self._release()
            self.lost += 1

    def slots(self, now: float) -> list[tuple[int, ...]]:
        """Each one's fields, then its age."""
        return [(*fields, min(age + int((now - at) * 1000), MAX_SIGNED_WORD)) for at, fields, age in self._slots]

    def mark_read(self, slots: int) -> None:
        self._read = max(self._read, min(slots, len(self._slots)))

    def acknowledge(self, ticket: int) -> None:
        """Releases this result and those before it. Any ticket that is gone, or was never read, does nothing."""
        count = (ticket - self.first_ticket + 1) & MAX_DOUBLE_WORD
        if count <= self._read:
            self.acknowledged += count
            for _ in range(count):
                self._release()

    def _release(self) -> None:
        self._slots.popleft()
        if self._behind:
            self._slots.append(self._behind.popleft())
        self.first_ticket = (self.first_ticket + 1) & MAX_DOUBLE_WORD
        self._read = max(0, self._read - 1)
