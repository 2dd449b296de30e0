"""Keeps recording through whatever happens to the disk, and says what did."""

import contextlib
import errno
import logging
import math
import sqlite3
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from time import monotonic

from edge.bounded import MEGABYTE
from edge.errors import EdgeError
from edge.evidence.layout import is_damage
from edge.evidence.space import Space
from edge.evidence.writing import SET_ASIDE, Picture, Row, Writer

log = logging.getLogger(__name__)

_EVENTS = (
    "parts_recorded images_recorded parts_unrecorded images_unrecorded "
    "parts_pruned pass_images_pruned reject_images_pruned"
)
_LOOK_S, _LOSS_ALARM_S = 2.0, 60.0


class Recorder:
    """Raises EdgeError only at the start, for a folder that is in use or of a newer format."""

    def __init__(self, folder: Path, quota_mb: int, keep_free_mb: int) -> None:
        self.counts = Counter(dict.fromkeys(_EVENTS.split(), 0))
        self._folder, self._space = folder, Space(folder, quota_mb * MEGABYTE, keep_free_mb * MEGABYTE)
        self._writer: Writer | None = None
        self._unsaved: Counter[str] = Counter()
        """Losses that the database has yet to hear of."""
        self._fault: Exception | None = None
        self._set_aside: list[Path] = []
        self._look_at = self._left_out_at = -math.inf
        self.record((), ())
        if isinstance(self._fault, EdgeError):
            raise self._fault

    def record(self, rows: Sequence[Row], pictures: Sequence[Picture]) -> None:
        """Call it without rows too: that is when an idle line's last parts reach the disk, and alarms clear."""
        before, left_out = self._fault, self.counts["images_unrecorded"]
        for _ in range(2):  # a damaged or deleted store is replaced at once
            self._fault = self._attempt(rows, pictures)
            if not self._fault or not (is_damage(self._fault) or isinstance(self._fault, FileNotFoundError)):
                break
        if self._fault:
            lost = Counter(parts_unrecorded=len(rows), images_unrecorded=len(pictures))
            self.counts.update(lost)
            self._unsaved += lost
        elif self.counts["images_unrecorded"] > left_out:
            self._left_out_at = monotonic()
        if self._fault and not before:
            log.warning("cannot record in %s: %s", self._folder, self._fault)
        elif before and not self._fault:
            log.info("recording again")

    def alarms(self) -> dict[str, str]:
        alarms, now = {}, monotonic()
        if now > self._look_at:
            self._look_at = now + _LOOK_S
            with contextlib.suppress(OSError):
                self._set_aside = sorted(self._folder.glob(f"{SET_ASIDE}*"))
        if self._fault:
            alarms["evidence_not_recording"] = (
                f"No evidence is being recorded: {_in_plain_words(self._fault)}. Inspection goes on. "
                f"Parts not recorded so far: {self.counts['parts_unrecorded']}."
            )
        elif self._writer and self._writer.short_of_space:
            alarms["evidence_low_space"] = "The disk is nearly full, so old evidence is deleted early. Free some space."
        if now < self._left_out_at + _LOSS_ALARM_S:
            alarms["evidence_images_left_out"] = "Some images were too large for the evidence store. Raise its quota."
        if self._set_aside:
            alarms["evidence_damaged"] = (
                f"The evidence store was damaged, and a new one was started. The old one is in {self._set_aside[-1]}; "
                "move it elsewhere to clear this alarm."
            )
        return alarms

    def close(self) -> None:
        if self._writer:
            with contextlib.suppress(OSError, sqlite3.Error):
                self._writer.close()
        if self._unsaved:
            log.warning("%d part(s) were not recorded", self._unsaved["parts_unrecorded"])

    def _attempt(self, rows: Sequence[Row], pictures: Sequence[Picture]) -> Exception | None:
        try:
            self._writer = self._writer or Writer(self._folder, self._space, self.counts)
            self._writer.write(rows, pictures, self._unsaved)
        except (OSError, sqlite3.Error, EdgeError) as error:
            writer, self._writer = self._writer, None
            if writer:
                with contextlib.suppress(OSError, sqlite3.Error):
                    writer.abandon(error)
            if is_damage(error):
                log.warning("the store in %s is damaged (%s); moving it aside", self._folder, error)
                self._look_at = -math.inf
            return error
        self._unsaved.clear()
        return None


def _in_plain_words(error: Exception) -> str:
    code = error.errno if isinstance(error, OSError) else None
    if code in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in str(error):
        return "the disk is full"
    if code in (errno.EROFS, errno.EACCES) or "readonly" in str(error) or "unable to open" in str(error):
        return "the disk is read-only, or the station may not write to its folder"
    return f"its folder cannot be written to ({getattr(error, 'strerror', None) or error})"
