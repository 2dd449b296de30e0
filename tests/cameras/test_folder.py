import contextlib
import math
import os
import shutil
import signal
import time

import pytest

from edge.config.cameras import Camera
from edge.errors import EdgeError
from edge.sources import UNANSWERED, CameraLost, watcher
from edge.sources.folder import Folder


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "in box").mkdir()
    return tmp_path / "in box"


@pytest.fixture
def watch(inbox, tmp_path):
    @contextlib.contextmanager
    def opened(settle_ms=20):
        camera = Camera(source=f"folder:{inbox}", settle_ms=settle_ms)
        with contextlib.closing(Folder(camera, tmp_path / "state", 1.0)) as source:
            source.open()
            yield source

    return opened


def take(source, wait_s=30):
    until = time.monotonic() + wait_s
    while not (capture := source.grab(0.01)) and time.monotonic() < until:
        pass
    return capture


def test_each_file_is_judged_once_across_a_restart_and_left_alone(rig, station, inbox, line):
    names = ["z first.PNG", "sub/größe.png", os.fsdecode(b"\xff.png")]
    (inbox / "sub").mkdir()
    for age, (name, image) in enumerate(zip(names, "021", strict=True)):
        os.utime(shutil.copy(line / f"{image}.png", inbox / name), (age, age))
    for clutter in ("Thumbs.db", "._z first.PNG"):
        (inbox / clutter).write_text("x")
    before = {path: path.read_bytes() for path in inbox.rglob("*.*")}
    first = rig.camera(inbox, station.address, "--frames", 3).finish()
    assert [(r["seq"], r["part_id"], r["verdict"]) for r in first] == [
        (1, "z first.PNG", "pass"),
        (2, "sub/größe.png", "fail"),
        (3, "\\xff.png", "pass"),
    ]
    shutil.copy(line / "5.png", inbox / "4711.png")
    camera = rig.camera(inbox, station.address, "--part-id", "{stem}")
    camera.wait_for(len)
    shutil.copy(line / "0.png", inbox / "0042.png")
    camera.wait_for(lambda results: len(results) > 1)
    assert [(r["seq"], r["part_id"], r["verdict"]) for r in camera.stop()] == [(4, 4711, "fail"), (5, "0042", "pass")]
    assert all(path.read_bytes() == content for path, content in before.items())


def test_files_wait_for_a_station_that_has_no_worker(rig, start, inbox, line):
    station = start()
    camera = rig.camera(inbox, station.address)
    shutil.copy(line / "0.png", inbox)
    camera.wait_for(len)
    station.worker().kill()
    replacement = None
    while not replacement:
        with contextlib.suppress(Exception):
            replacement = station.get("/readyz")[0] != 200 and station.freeze_worker()
    shutil.copy(line / "2.png", inbox)
    camera.wait_for(lambda results: results[-1]["reason"] == "not_ready")
    replacement.send_signal(signal.SIGCONT)
    camera.wait_for(lambda results: results[-1]["verdict"] == "fail")
    assert [(r["seq"], r["verdict"]) for r in camera.stop() if r["reason"] != "not_ready"] == [(1, "pass"), (2, "fail")]


@pytest.mark.parametrize("leases", [True, False])
def test_a_file_is_not_sent_while_its_writer_pauses(watch, inbox, leases):
    with watch() as source:
        source._watcher._leases = leases
        assert not take(source, 0.05)
        with (inbox / "a.bmp").open("wb", buffering=0) as file:
            file.write(b"half")
            assert not take(source, 0.3)
            file.write(b" and half")
        assert take(source).frame.pixels == b"half and half"


def test_a_file_that_was_open_before_the_start_waits_too(watch, inbox):
    with (inbox / "a.bmp").open("wb", buffering=0) as file:
        file.write(b"half")
        with watch() as source:
            assert not take(source, 0.3)
            file.close()
            assert take(source).name == "a.bmp"


def test_renamed_replaced_and_removed_files(watch, inbox):
    with watch() as source:
        assert not take(source, 0.05)
        (inbox / "draft.png").write_bytes(b"1")
        (inbox / "draft.png").rename(inbox / "a.png")
        assert take(source).name == "a.png"
        (inbox / "a.png").write_bytes(b"22")
        assert take(source).frame.pixels == b"22"
        (inbox / "b.png").write_bytes(b"3")
        (inbox / "b.png").unlink()
        assert "removed before" in take(source).frame
        source._sweep_at = math.inf
        (inbox / "day").mkdir()
        for name in ("day/c.png", "day/d.png"):
            (inbox / name).write_bytes(b"4")
            assert take(source).name == name
        assert not take(source, 0.1)
        source._sweep_at = 0
        shutil.rmtree(inbox)
        with pytest.raises(CameraLost):
            take(source)


def test_a_file_that_was_seen_half_written_is_not_overtaken(watch, inbox):
    with watch(settle_ms=1000) as source:
        assert not take(source, 0.05)
        source._sweep_at = math.inf
        with (inbox / "b.png").open("wb") as file:
            assert not source.grab(0.01)
            file.write(b"first")
        (inbox / "a.png").write_bytes(b"second")
        assert [take(source).name, take(source).name] == ["b.png", "a.png"]


def test_files_of_one_time_go_by_name(watch, inbox):
    for name, content in (("1.png", b"large"), ("2.png", b"s")):  # as on a disk that keeps only whole seconds
        (inbox / name).write_bytes(content)
        os.utime(inbox / name, (7, 7))
    with watch() as source:
        assert [take(source).name, take(source).name] == ["1.png", "2.png"]


def test_a_file_that_no_event_announces_is_found(watch, inbox, monkeypatch):
    monkeypatch.setattr(watcher, "_EVENTS", watcher.flags.DELETE_SELF)  # as on a network share
    with watch() as source:
        assert not take(source, 0.05)
        (inbox / "a.png").write_bytes(b"1")
        assert take(source).name == "a.png"


def test_after_a_crash_a_file_in_doubt_is_reported_and_a_withdrawn_one_is_sent(watch, inbox):
    for age, name in enumerate(("a.png", "b.png")):
        (inbox / name).write_bytes(b"1")
        os.utime(inbox / name, (age, age))
    with watch() as source:
        assert [take(source).name, take(source).name] == ["a.png", "b.png"]
        source.withdraw()
    with watch() as source:
        doubtful = take(source)
        assert (doubtful.name, doubtful.frame) == ("a.png", UNANSWERED)
        assert take(source).frame.pixels == b"1"


def test_two_watchers_cannot_share_a_list(watch):
    with watch(), pytest.raises(EdgeError, match="stop any other"), watch():
        pass
