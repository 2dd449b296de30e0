"""What the parent and its worker say to each other, as one JSON datagram each.

Assignment -> Model or Refusal, once
Job        -> Result, one at a time; the pixels lie in the shared memory
PING       -> PING
"""

import msgspec

from edge.wire import Layout, Tags

PING = b"?"
MAX_MESSAGE_BYTES = 1 << 18


class Assignment(msgspec.Struct, frozen=True):
    bundle: str
    backend: str
    precision: str
    threshold: float | None
    threads: int | None
    bundle_id: str | None = None
    """For a replacement: the only bundle that it may serve."""


class Model(msgspec.Struct, frozen=True, tag=True):
    """What really loaded."""

    bundle: str
    backend: str
    precision: str
    device: str

    def __str__(self) -> str:
        return f"bundle {self.bundle} on {self.backend} {self.precision} ({self.device})"


class Refusal(msgspec.Struct, frozen=True, tag=True):
    message: str


class Job(msgspec.Struct, frozen=True, array_like=True, gc=False):
    tags: Tags
    layout: Layout | None
    size: int
    arrived: float
    """On the monotonic clock, which all processes of a machine share."""
