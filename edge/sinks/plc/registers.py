"""The register map, which the station and the simulator share. docs/plc.md is its manual."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from edge.config.plc import WordOrder
from edge.sinks import CameraState

SLOTS = 13
"""As many as fit one Modbus read beside the status."""
STATUS_WORDS, SLOT_WORDS, CONTROL_WORDS = 16, 8, 7
READ_WORDS = STATUS_WORDS + SLOTS * SLOT_WORDS
CONTROL_AT = 200
CAMERAS_AT, CAMERA_WORDS = 300, 4
TICKET_ENDS_AT = 3
"""Within the control block."""
VERDICT_AT = 2
"""Within a slot."""
MAX_WORD, MAX_SIGNED_WORD, MAX_DOUBLE_WORD = 0xFFFF, 0x7FFF, 0xFFFF_FFFF

PASS, FAIL, OTHER_ERROR = 1, 2, 4
# Only a pass is odd, so a program that tests bit 0 is as safe as one that compares.
ERRORS = {
    "ambiguous_camera": 6,
    "bad_frame": 10,
    "blank_frame": 12,
    "out_of_range": 14,
    "deadline": 16,
    "overload": 18,
    "not_ready": 20,
    "worker_fault": 22,
    "non_finite": 24,
    "missing_frame": 26,
    "bad_recipe": 28,
    "wrong_scene": 30,
    "torn_frame": 32,
    "repeated_frame": 34,
    "id_conflict": 36,
}
NO_ID, FROM_PART_ID, FROM_SEQ = 0, 1, 2


class Status(NamedTuple):
    ready: int
    heartbeat: int
    session: int
    valid: int
    """How many slots hold a result."""
    waiting: int
    first_ticket: int
    overrun: int
    alarm: int
    lost: int
    active_recipe: int
    recipe_busy: int
    refused_recipe: int


class Slot(NamedTuple):
    id: int
    code: int
    id_source: int
    camera: int
    recipe: int
    score: int
    age_ms: int

    @property
    def verdict(self) -> str:
        return {PASS: "pass", FAIL: "fail"}.get(self.code, "error")

    @property
    def reason(self) -> str | None:
        return next((reason for reason, code in ERRORS.items() if code == self.code), None)


class Control(NamedTuple):
    """What the PLC writes."""

    session: int = 0
    ticket: int = 0
    lost_seen: int = 0
    recipe_request: int = 0


class Words:
    """Turns the blocks into registers and back. Packing and splitting in one byte order gives that word order."""

    def __init__(self, order: WordOrder) -> None:
        self._order = ">" if order == "high-first" else "<"
        self._status = struct.Struct(f"{self._order}HHIHHIHHIHHHxx")
        self._slot = struct.Struct(f"{self._order}IHHHHHH")
        self._control = struct.Struct(f"{self._order}IIIH")
        self._camera = struct.Struct(f"{self._order}IHxx")

    def of_results(self, status: Status, slots: Sequence[Sequence[int]]) -> list[int]:
        packed = self._status.pack(*status) + b"".join([self._slot.pack(*slot) for slot in slots])
        return self._split(packed.ljust(2 * READ_WORDS, b"\0"))

    def to_results(self, words: Sequence[int]) -> tuple[Status, list[Slot]]:
        status = Status(*self._status.unpack(self._join(words[:STATUS_WORDS])))
        filled = words[STATUS_WORDS : STATUS_WORDS + status.valid * SLOT_WORDS]
        return status, [Slot(*slot) for slot in self._slot.iter_unpack(self._join(filled))]

    def of_control(self, control: Control) -> list[int]:
        return self._split(self._control.pack(*control))

    def to_control(self, words: Sequence[int]) -> Control:
        return Control(*self._control.unpack(self._join(words)))

    def of_cameras(self, cameras: Sequence[CameraState]) -> list[int]:
        return self._split(b"".join([self._camera.pack(camera.count, camera.up) for camera in cameras]))

    def to_camera(self, words: Sequence[int]) -> CameraState:
        count, up = self._camera.unpack(self._join(words))
        return CameraState(bool(up), count)

    def _split(self, packed: bytes) -> list[int]:
        return list(struct.unpack(f"{self._order}{len(packed) // 2}H", packed))

    def _join(self, words: Sequence[int]) -> bytes:
        return struct.pack(f"{self._order}{len(words)}H", *words)
