"""Appends to a store, and prunes it to fit."""

import contextlib
import fcntl
import itertools
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from edge.bounded import MEGABYTE
from edge.errors import EdgeError
from edge.evidence.layout import DATABASE, JOURNAL, PACK_NAMES, PACKS, SCHEMA, has_schema, is_damage, number_from
from edge.evidence.packs import Kind, Packs
from edge.evidence.space import JOURNAL_BYTES, Space

Row = tuple[int, float, str | None, str, bytes]
"""A part's number, time, id, verdict and result."""

SET_ASIDE = "damaged-"
_SHARES = {"pass": 0.1, "reject": 0.5, "verdicts": 0.4}
_ROW_OVERHEAD = 128
_SYNC_S, _PRUNING_S = 2.0, 1.0
_SETTINGS = f"""
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF;
PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = {JOURNAL_BYTES // 2};
"""


class Picture(NamedTuple):
    row: int
    """Its part's place in the batch."""
    request: bytes
    """The tags and the layout, as JSON."""
    payload: bytes


class Writer:
    """The only one for its folder. After OSError or sqlite3.Error, call `abandon` and open another.

    Raises EdgeError for a folder that is in use or of a newer format.
    """

    def __init__(self, folder: Path, space: Space, counts: Counter[str]) -> None:
        self._folder, self._space, self._counts = folder, space, counts
        self.short_of_space = False
        self._pruned_to = 0
        self._sync_at: float | None = None
        self._resources = contextlib.ExitStack()
        try:
            self._open()
        except Exception as error:
            self.abandon(error)
            raise

    def write(self, rows: Sequence[Row], pictures: Sequence[Picture], unsaved: Mapping[str, int]) -> None:
        """All of the rows or none. `unsaved` is added to the stored totals."""
        used = self._used()
        ceiling = self._space.ceiling(used)
        self.short_of_space = self._space.is_short(used, ceiling)
        if self._sync_at and monotonic() > self._sync_at:
            self._sync()
        if not rows and not unsaved:
            return
        # One burst of large frames must not empty the store.
        kept = _fitting(pictures, rows, int((ceiling - JOURNAL_BYTES) * _SHARES["reject"]))
        needed = sum(len(row[4]) for row in rows) * 5 // 4 + _ROW_OVERHEAD * len(rows)
        needed += sum(len(picture.payload) + len(picture.request) for picture in kept)
        self._prune(used, ceiling, needed)
        events = Counter(parts_recorded=len(rows), images_recorded=len(kept))
        events["images_unrecorded"] = len(pictures) - len(kept)
        with self._transaction(events, unsaved):
            self._database.executemany("INSERT INTO parts VALUES (NULL, ?, ?, ?, ?, CAST(? AS TEXT))", rows)
            first = number_from(self._database, "SELECT last_insert_rowid()") - len(rows) + 1
            for row, request, payload in kept:
                kind: Kind = "pass" if rows[row][3] == "pass" else "reject"
                self._packs.add(first + row, kind, request, payload, min(64 * MEGABYTE, ceiling // 64))
        self._sync_at = self._sync_at or monotonic() + _SYNC_S

    def abandon(self, error: Exception) -> None:
        """Moves a damaged store aside first, because closing would write to it."""
        with self._resources:
            if is_damage(error):
                self._set_aside()

    def close(self) -> None:
        with self._resources:
            self._sync()

    def _open(self) -> None:
        folder = self._folder
        folder.mkdir(0o750, parents=True, exist_ok=True)  # the page may guard these images with a password
        lock = os.open(folder, os.O_RDONLY)
        self._resources.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise EdgeError(f"another station records in {folder}; give each its own folder") from None
        has_images = any((folder / PACKS).glob(PACK_NAMES))
        if not _size(folder / DATABASE) and (has_images or _size(folder / JOURNAL)):
            raise sqlite3.DatabaseError("the database is missing")
        self._space.ceiling(_size(folder / DATABASE) + JOURNAL_BYTES + sum(map(_size, (folder / PACKS).glob("*"))))
        database = self._database = sqlite3.connect(folder / DATABASE, timeout=2)
        self._resources.callback(database.close)
        if not has_schema(database, folder):
            if has_images:
                raise sqlite3.DatabaseError("the database is empty")
            database.executescript(f"PRAGMA auto_vacuum = FULL; {SCHEMA}")
        database.executescript(_SETTINGS)
        self._packs = Packs(folder, database)
        self._page_bytes = number_from(database, "PRAGMA page_size")
        self._image_bytes = self._packs.sizes()
        with self._transaction(Counter(), {"openings": 1}):  # a read-only disk shows only on a write
            pass

    def _set_aside(self) -> None:
        names = (self._folder / f"{SET_ASIDE}{number}" for number in itertools.count(1))
        aside = next(path for path in names if not path.exists())
        aside.mkdir()
        for name in (PACKS, JOURNAL, f"{DATABASE}-shm", DATABASE):
            with contextlib.suppress(FileNotFoundError):
                (self._folder / name).rename(aside / name)

    @contextlib.contextmanager
    def _transaction(self, events: Counter[str], unsaved: Mapping[str, int] | None = None) -> Iterator[None]:
        with self._database:
            yield
            self._database.executemany(
                "INSERT INTO totals VALUES (?, ?) ON CONFLICT (event) DO UPDATE SET count = count + excluded.count",
                (events + Counter(unsaved)).items(),
            )
            image_bytes = self._packs.sizes()
        self._image_bytes = image_bytes
        self._counts.update(events)

    def _sync(self) -> None:
        self._packs.sync()
        self._database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        self._sync_at = None

    def _sizes(self) -> dict[str, int]:
        verdicts = number_from(self._database, "PRAGMA page_count") * self._page_bytes
        return {"verdicts": verdicts, **{str(kind): size for kind, size in self._image_bytes.items()}}

    def _used(self) -> int:
        journal = (self._folder / JOURNAL).stat().st_size  # raises once somebody has deleted the folder
        return sum(self._sizes().values()) + max(JOURNAL_BYTES, journal)

    def _prune(self, used: int, ceiling: int, needed: int) -> None:
        """The kind that is furthest over its share loses its oldest. A lowered quota is reached over many calls."""
        before, until = used, monotonic() + _PRUNING_S
        # A long outside reader swells the journal, and pruning would only swell it more.
        swelling = used - sum(self._sizes().values())
        while used - swelling + JOURNAL_BYTES + needed > ceiling and (monotonic() < until or before - used < needed):
            sizes = self._sizes()
            kinds = sorted(sizes, key=lambda kind: -sizes[kind] / _SHARES[kind])
            if not any(self._prune_oldest(kind, ceiling) for kind in kinds):
                return
            used = sum(self._sizes().values()) + swelling

    def _prune_oldest(self, kind: str, ceiling: int) -> bool:
        events: Counter[str] = Counter()
        if kind != "verdicts":
            with self._transaction(events):
                file, first, count = self._packs.forget_oldest("pass" if kind == "pass" else "reject")
                events[f"{kind}_images_pruned"] = count
            file.unlink(missing_ok=True)
            self._pruned_to = min(self._pruned_to, first - 1)
            return True
        # A verdict stays as long as its image does.
        query = "SELECT id FROM parts WHERE id > ? AND id NOT IN (SELECT part FROM images) ORDER BY id LIMIT ?"
        oldest = self._database.execute(query, (self._pruned_to, min(1000, ceiling >> 15))).fetchall()
        if oldest:
            with self._transaction(events):
                self._database.executemany("DELETE FROM parts WHERE id = ?", oldest)
                events["parts_pruned"] = len(oldest)
            (self._pruned_to,) = oldest[-1]
        return bool(oldest)


def _fitting(pictures: Sequence[Picture], rows: Sequence[Row], room: int) -> list[Picture]:
    """Rejects have the first claim."""
    kept = []
    for picture in sorted(pictures, key=lambda picture: rows[picture.row][3] == "pass"):
        if len(picture.payload) <= room:
            room -= len(picture.payload)
            kept.append(picture)
    return kept


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
