"""A watched folder whose files are old, renamed, half written or overwritten. Each fault runs its own `edge camera`."""

import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2

from rig.faults import Scene, fault, hold
from rig.line import wait_until

_DAY_S = 86400
_PATIENCE_S = 20
_LONGEST_PAUSE_S = 10
"""Not much later, an unfinished file rightly gets an error."""
_OFFERED_AGAIN = ("not_ready", "overload")


class _Drop:
    def __init__(self, scene: Scene, rng: random.Random, home: Path) -> None:
        self.folder, self.output = home / "in", home / "results.jsonl"
        self.folder.mkdir()
        self._line, self._rng = scene.line, rng

    def picture(self) -> bytes:
        """Of a good part that has never been seen."""
        return cv2.imencode(".bmp", self._line.parts.best().image(-self._rng.getrandbits(48)))[1].tobytes()

    def save(self, below: str = "", age_s: float = 0) -> int:
        number = self._line.oracle.foreign_id()
        (self.folder / below).mkdir(exist_ok=True)
        with (self.folder / below / f"{number}.bmp").open("wb", buffering=0) as file:
            file.write(self.picture())
            os.utime(file.fileno(), (time.time() - age_s,) * 2)
        return number

    def results(self, number: int | None = None) -> list[dict[str, Any]]:
        results = map(json.loads, self.output.read_text().split("\n")[:-1])
        return [each for each in results if number in (None, each["seq"]) and each["reason"] not in _OFFERED_AGAIN]

    def catches_up(self) -> bool:
        """Until a file that is last in every queue has its result."""
        last = self.save(age_s=2)
        return wait_until(lambda: self.results(last), _PATIENCE_S)

    def check_judged_once(self) -> None:
        counts = Counter(result["seq"] for result in self.results() if result["reason"] != "missing_frame")
        for number in [number for number, count in counts.items() if count > 1]:
            self._line.oracle.find("file judged twice", number)


@contextlib.contextmanager
def _watched(scene: Scene, rng: random.Random, old_files: int = 0) -> Iterator[tuple[_Drop, list[int]]]:
    """Yields the numbers of the files that the PLC must not hear of as passes, to which the fault adds its own."""
    with tempfile.TemporaryDirectory(dir=scene.line.folder) as home:
        drop = _Drop(scene, rng, Path(home))
        old = [drop.save("day", _DAY_S) for _ in range(old_files)]
        options = "--name", "drop", "--part-id", "{stem}", "--state-dir", home, "--json"
        with drop.output.open("w") as output:
            command = [sys.executable, "-m", "edge", "camera", str(drop.folder), *options]
            camera = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        try:
            yield drop, old
        finally:
            camera.terminate()
            camera.wait()
        scans = scene.witnesses.scans
        wait_until(lambda: scene.witnesses.scans > scans + 10, 2)
        for number in set(old).intersection(scene.witnesses.testimonies["PLC"].ids["pass"]):
            scene.line.oracle.find("old frame passed", f"the file {number}.bmp")


@fault("folders", "cameras")
def folder_backlog(scene: Scene, rng: random.Random) -> bool:
    """Old files at the start, a late copy, and their folder renamed."""
    with _watched(scene, rng, rng.randint(5, 30)) as (drop, old):
        wait_until(drop.results, _PATIENCE_S)
        old.append(drop.save(age_s=rng.uniform(2, _DAY_S)))
        live = drop.save()
        (drop.folder / "day").rename(drop.folder / "done")
        caught_up = drop.catches_up()
        drop.check_judged_once()
        return caught_up and bool(drop.results(live)) and any(each["verdict"] == "pass" for each in drop.results())


@fault("folders", "cameras")
def file_half_written(scene: Scene, rng: random.Random) -> bool:
    """It is closed after its first piece, at times with its full size, and finished too late."""
    with _watched(scene, rng) as (drop, old):
        if not drop.catches_up():
            return False
        number, data = scene.line.oracle.foreign_id(), drop.picture()
        file = drop.folder / f"{number}.bmp"
        with file.open("wb") as opened:
            opened.write(data[: rng.randrange(len(data) // 10, len(data))])
            opened.truncate(rng.choice((opened.tell(), len(data))))
        began, caught_up = time.monotonic(), drop.catches_up()
        time.sleep(1.5)
        if time.monotonic() - began > _LONGEST_PAUSE_S:
            return False
        for result in drop.results(number):
            scene.line.oracle.find("half a file judged", result)
        with file.open("r+b") as opened:
            opened.write(data)
        old += [number] * caught_up
        judged = wait_until(lambda: drop.results(number), _PATIENCE_S) and drop.catches_up()
        drop.check_judged_once()
        return judged


@fault("folders", "cameras", "workers", "disk")
def file_overwritten(scene: Scene, rng: random.Random) -> bool:
    """One name takes picture after picture, some faster than they are read. Each must have one result."""
    with _watched(scene, rng) as (drop, _):
        number, count = scene.line.oracle.foreign_id(), rng.randint(5, 15)
        file = drop.folder / f"{number}.bmp"
        file.write_bytes(drop.picture())
        if not wait_until(lambda: drop.results(number), _PATIENCE_S):
            return False
        for _ in range(count):
            file.write_bytes(drop.picture())
            hold(rng, rng.choice((0.005, 0.25)))
        wait_until(lambda: len(drop.results(number)) > count, _PATIENCE_S)
        if (caught_up := drop.catches_up()) and (results := len(drop.results(number))) != count + 1:
            scene.line.oracle.find("overwritten file miscounted", f"{count + 1} pictures got {results} results")
        return caught_up
