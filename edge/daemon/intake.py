"""Whether a request is a frame that may be judged: well formed, young, and under ids that are its own."""

from edge.bounded import MEGABYTE
from edge.config import Station
from edge.daemon.ages import Ages
from edge.daemon.ids import RecentIds, UnjudgedPictures, part_of
from edge.daemon.messages import REPEATED, Job, Novelty
from edge.daemon.roster import Roster
from edge.errors import FrameError
from edge.lag import Connection
from edge.result import ErrorReason
from edge.wire import Admission, Sender, Tags, parse_header, readable_tags, sender_in


class Intake:
    def __init__(self, station: Station, roster: Roster) -> None:
        self.ages = Ages(station.deadline_ms / 1000)
        self.unjudged = UnjudgedPictures(station.plc)
        self._roster, self._ids, self._plc = roster, RecentIds(station.plc), station.plc
        self._max_frame_bytes = station.limits.max_frame_mb * MEGABYTE
        self._all_may_repeat = station.allow_repeats
        self._may_repeat = {name for name, camera in station.cameras.items() if camera.allow_repeats}

    def read(self, connection: Connection, parts: list[memoryview], now: float) -> Job | Admission:
        """A frame's job, or the answer to a camera's report. Raises FrameError."""
        if len(parts) != 2:
            found = "one part" if len(parts) == 1 else "more than two parts"
            raise FrameError(f"the request has {found}; send a JSON header, then the pixels")
        if (size := len(parts[1])) > self._max_frame_bytes:
            raise FrameError(f"the frame has {size} bytes; limits.max_frame_mb allows {self._max_frame_bytes}")
        tags, layout, sender = parse_header(parts[0], size)
        run = sender.run if sender else None
        if sender and sender.report and run:
            self.ages.delay(sender, connection, now)  # keeps its clock known between parts
            return self._roster.hear(tags.camera_name or "", run, sender.report, connection, now)
        if tags.missing is not None:
            raise FrameError(tags.missing or "the camera delivered no frame", "missing_frame")
        try:
            self.ages.check(tags, sender, connection, now)
            if tags.challenge:
                return Job(tags, layout, size, now)
            self._roster.check(tags, run, now)
        except FrameError:
            self.unjudged.add(tags, parts[1], now)
            raise
        if not run and self._ids.starts_again(tags, connection):
            self._roster.note_recount()
        novelty, backlog = self._novelty(tags, sender), self.ages.is_backlog(sender, connection, now)
        doubt: tuple[ErrorReason, str] | None = None
        if not backlog and (conflict := self._ids.note(tags, run or connection, parts[1], now)):
            doubt = "id_conflict", conflict
        elif novelty.is_required and self.unjudged.is_repeated(tags, parts[1], now):
            doubt = REPEATED
        return Job(tags, layout, size, now, novelty, backlog, doubt)

    def refused(self, connection: Connection, header: memoryview, now: float) -> Job:
        """As much as can be read of it."""
        backlog = self.ages.is_backlog(sender_in(header), connection, now)
        return Job(readable_tags(header), None, 0, now, backlog=backlog)

    def _novelty(self, tags: Tags, sender: Sender | None) -> Novelty:
        may_repeat = self._all_may_repeat or tags.camera_name in self._may_repeat or (sender and sender.allow_repeats)
        part = None if sender and sender.new_part else part_of(tags, self._plc)
        return Novelty(part, not (sender and sender.compressed), not may_repeat)
