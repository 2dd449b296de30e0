"""Reads a store, beside its running station or from a copy."""

import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from edge.config import read_toml, state_dir_of
from edge.config.evidence import DEFAULT_FOLDER
from edge.config.fields import located
from edge.criteria import Criteria
from edge.errors import EdgeError
from edge.evidence.layout import DATABASE, JOURNAL, has_schema, pack_path
from edge.result import PartId, Result
from edge.wire import Layout, Tags

if TYPE_CHECKING:
    from edge.frame import Frame

_ROWS_A_READ = 2000
_RECORDS = "SELECT id, number, time, result, part IS NOT NULL FROM parts LEFT JOIN images ON part = id"
_decode_result = msgspec.json.Decoder(Result).decode
_decode_request = msgspec.json.Decoder(tuple[Tags, Layout | None]).decode


class Record(NamedTuple):
    id: int
    """Rises with every part, across restarts and whatever the clock does."""
    number: int
    """Counts from 1 at each start of the station."""
    time: float
    result: Result
    has_image: bool
    criteria: Criteria | None = None
    """What decided it. None if its recipe had not loaded, or the release that recorded it did not say."""

    @property
    def local_time(self) -> str:
        return datetime.fromtimestamp(self.time).astimezone().isoformat(timespec="milliseconds")


class Selection(NamedTuple):
    verdicts: Sequence[str] = ()
    camera: str | None = None
    recipe: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    with_image: bool = False


class ImageLost(EdgeError):
    """It was never kept, has been pruned or is damaged."""


class Store:
    """`place` is a station file, a state directory or the store's own folder. Never changes the evidence."""

    def __init__(self, place: str | os.PathLike[str]) -> None:
        folder = self.folder = _folder_of(Path(place))
        # SQLite wants to create a journal even to read, and on read-only media it cannot.
        frozen = not (folder / JOURNAL).exists() and not os.access(folder, os.W_OK)
        address = f"{(folder / DATABASE).absolute().as_uri()}?mode=ro&immutable={frozen:d}"
        try:
            self._database = sqlite3.connect(address, uri=True)
            if not has_schema(self._database, folder):
                raise sqlite3.DatabaseError("it is empty")
        except sqlite3.Error as error:
            raise self._unreadable(error) from error

    def records(self, selection: Selection | None = None) -> Iterator[Record]:
        """Oldest first, up to the last part at the call. Each read is short, so it never holds the station up."""
        verdicts, camera, recipe, since, until, with_image = selection or Selection()
        tests: dict[str, object] = {
            "instr(?, verdict)": " ".join(verdicts) or None,
            "json_extract(result, '$.camera') = ?": camera,
            "json_extract(result, '$.recipe') = ?": recipe,
            "time >= ?": since and since.timestamp(),
            "time < ?": until and until.timestamp(),
        }
        tests = {test: value for test, value in tests.items() if value is not None}
        table, key = ("images", "part") if with_image else ("parts", "id")
        query = f"{_RECORDS} WHERE {' AND '.join([f'{key} > ?', f'{key} <= ?', *tests])} ORDER BY {key}"
        window = f"SELECT max({key}) FROM (SELECT {key} FROM {table} WHERE {key} > ? AND {key} <= ? ORDER BY 1 LIMIT ?)"
        done, last = 0, self._rows("SELECT max(id) FROM parts")[0][0]
        while end := self._rows(window, done, last, _ROWS_A_READ)[0][0]:
            yield from self._records(query, done, end, *tests.values())
            done = end

    def find(self, part_id: PartId, limit: int = -1) -> list[Record]:
        """Newest first. The number 7 and the text "7" are the same id."""
        return self._records(f"{_RECORDS} WHERE part_id = ? ORDER BY id DESC LIMIT ?", str(part_id), limit)

    def frame(self, record_id: int) -> "Frame":
        """As the station received it. Raises ImageLost."""
        from edge.payload import frame_of  # NumPy, which a look-up does without

        rows = self._rows("SELECT pack, start, size, crc32, request FROM images WHERE part = ?", record_id)
        if not rows:
            raise ImageLost(f"record {record_id} has no image")
        pack, start, size, crc32, request = rows[0]
        try:
            with pack_path(self.folder, pack).open("rb") as file:
                file.seek(start)
                payload = file.read(size)
        except OSError as error:
            raise ImageLost(f"the image of record {record_id}: {error.filename}: {error.strerror}") from error
        if zlib.crc32(payload) != crc32:
            raise ImageLost(f"the image of record {record_id} is damaged")
        return frame_of(*_decode_request(request), payload, monotonic())

    def totals(self) -> dict[str, int]:
        """What was recorded, lost and pruned since the store was created."""
        return dict(self._rows("SELECT event, count FROM totals"))

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _records(self, query: str, *values: object) -> list[Record]:
        rows = self._rows(query, *values)
        try:
            return [Record(row[0], row[1], row[2], _decode_result(row[3]), bool(row[4])) for row in rows]
        except (msgspec.DecodeError, TypeError) as error:
            raise self._unreadable(error) from error

    def _rows(self, query: str, *values: object) -> list[Any]:
        try:
            return self._database.execute(query, values).fetchall()
        except UnicodeEncodeError as error:
            raise EdgeError(f"{error.object!r} is not valid text; give it in UTF-8") from error
        except sqlite3.Error as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: Exception) -> EdgeError:
        return EdgeError(f"{self.folder / DATABASE} cannot be read: {error}")


def _folder_of(place: Path) -> Path:
    if place.name == DATABASE:
        place = place.parent
    elif place.is_file():
        section = read_toml(place).get("evidence")
        named = section.get("folder") if isinstance(section, dict) else None
        place = located(str(named), place.parent) if named else state_dir_of(place)
    for folder in (place, place / DEFAULT_FOLDER):
        if (folder / DATABASE).is_file():
            return folder
    raise EdgeError(
        f"there is no evidence in {place}; name a station file that has [evidence], its state directory "
        f"(a service's is under /var/lib), or the folder that holds {DATABASE}"
    )
