"""Cameras that freeze, tear, lag, vanish or share a name, and parts that are out of view."""

import contextlib
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from time import monotonic

import cv2
import numpy as np

from edge.client import Client, NoReply
from edge.frame import Frame
from rig.cameras import Camera
from rig.faults import Scene, fault, frozen, hold
from rig.line import FRAMES, HOST, wait_until
from rig.oracle import Sent
from rig.parts import GOOD_SIDE
from rig.relay import Relay

_OLDEST_PASS_S = 3.0
"""The deadline, the time in which a lag is noticed, and a second for a loaded machine."""


def _ask(camera: Camera, pictures: list[np.ndarray], scene: Scene) -> list[Sent]:
    """None of them may pass."""
    for picture in pictures:
        camera.send(scene.line.parts.unseen(picture))
    return camera.finish()


def _judged_picture(scene: Scene, camera: Camera) -> np.ndarray | None:
    """That of a good part which has just passed."""
    good = scene.line.parts.best()
    for _ in range(20):
        number = camera.send(good)
        if [sent.verdict for sent in camera.finish()] == ["pass"]:
            return good.image(number)
        time.sleep(0.1)
    return None


@fault("senders")
def sender_frozen(scene: Scene, rng: random.Random) -> bool:
    """On one picture, or on two in turn."""
    with Camera(scene.line.oracle, rng) as camera:
        seen = [_judged_picture(scene, camera) for _ in range(rng.choice((1, 2)))]
        pictures = [picture for picture in seen if picture is not None]
        time.sleep(0.5)  # so that a station that is killed has saved them
        return any(sent.reason == "repeated_frame" for sent in _ask(camera, pictures * 5, scene))


@fault("senders", "workers")
def frame_torn(scene: Scene, rng: random.Random) -> bool:
    """Some of its rows are the last frame's, or never came."""
    parts = scene.line.parts
    with Camera(scene.line.oracle, rng) as camera:
        if (last := _judged_picture(scene, camera)) is None:
            return False
        pictures = []
        for fill in (last, np.zeros_like(last), np.full_like(last, 128)):
            first = rng.randrange(GOOD_SIDE * 3 // 4)
            rows = slice(first, rng.choice((first + GOOD_SIDE // 8, GOOD_SIDE)))
            pictures.append(parts.best().image(-rng.getrandbits(48)).copy())
            pictures[-1][rows] = fill[rows]
        return any(sent.reason == "torn_frame" for sent in _ask(camera, pictures, scene))


@fault("senders")
def part_out_of_view(scene: Scene, rng: random.Random) -> bool:
    """From a quarter of the frame to all of it, which leaves the empty belt."""
    noise, pictures = np.random.default_rng(rng.getrandbits(32)), []
    for share in (0.25, rng.uniform(0.25, 1), 1):
        shift = np.roll([rng.choice((-1, 1)) * round(share * GOOD_SIDE), 0], rng.randrange(2))
        part = scene.line.parts.best().image(0)
        belt = np.full_like(part, np.median(part[:16, :16]))
        cv2.warpAffine(part, np.c_[np.eye(2), shift], part.shape, belt, borderMode=cv2.BORDER_TRANSPARENT)
        pictures.append((belt + noise.normal(0, 2, belt.shape)).clip(0, 255).astype(np.uint8))
    with Camera(scene.line.oracle, rng) as camera:
        return any(sent.reason == "wrong_scene" for sent in _ask(camera, pictures, scene))


@fault("senders", "workers")
def sender_twinned(scene: Scene, rng: random.Random) -> bool:
    """Two connections give one name and one id to different parts."""
    oracle, good = scene.line.oracle, scene.line.parts.best()
    part_id, address = oracle.foreign_id(), f"{HOST}:{FRAMES}"
    with Client(address) as first, Client(address) as second, contextlib.suppress(NoReply):
        frames = [Frame(good.image(-rng.getrandbits(48)), camera="guest", part_id=part_id) for _ in range(2)]
        results = [client.inspect(frame) for client, frame in zip((first, second), frames, strict=True)]
        if [result.verdict for result in results] == ["pass", "pass"]:
            oracle.find("id used twice", part_id)
        return results[1].reason == "id_conflict"
    return False


def _passes_nothing_old(scene: Scene, camera: Camera, seconds: float, then: Callable[[], object]) -> bool:
    """Sends ten good frames a second, which say nothing of their age. Returns whether any was refused as old."""
    oracle, started, sent_count, refused = scene.line.oracle, monotonic(), 0, False
    while (now := monotonic()) < started + seconds or (camera.waiting and now < started + seconds + 10):
        if now >= started + seconds:
            then()
        elif sent_count < (now - started) * 10:
            sent_count += bool(camera.send(scene.line.parts.best()))
        for sent in camera.read():
            refused |= sent.reason == "deadline"
            if sent.verdict == "pass" and now - sent.at > _OLDEST_PASS_S:
                oracle.find("old frame passed", f"{now - sent.at:.1f} s after it was sent")
        time.sleep(0.01)
    return refused


@fault("senders", "workers")
def link_too_slow(scene: Scene, rng: random.Random) -> bool:
    rate = GOOD_SIDE**2 * rng.uniform(1.5, 3)
    with (
        Relay(FRAMES, rate, rng.choice((1448, 16384))) as relay,
        Camera(scene.line.oracle, rng, port=relay.port) as own,
    ):
        return _passes_nothing_old(scene, own, 4.5, lambda: setattr(relay, "bytes_a_second", math.inf))


@fault("workers")
def daemon_stood_still(scene: Scene, rng: random.Random) -> bool:
    with Camera(scene.line.oracle, rng) as camera, frozen(scene.line.daemon):
        return _passes_nothing_old(scene, camera, _OLDEST_PASS_S + 0.5, scene.line.daemon.resume)


def _delivers(scene: Scene, rng: random.Random) -> bool:
    belt = scene.line.belt
    before = len(belt.judged_ids())

    def has_a_verdict() -> bool:
        belt.trigger(scene.line.parts.best(), -rng.getrandbits(48))
        time.sleep(0.1)
        return len(belt.judged_ids()) > before

    return wait_until(has_a_verdict)


@contextlib.contextmanager
def _outage(scene: Scene, rng: random.Random) -> Iterator[Callable[[], None]]:
    """Yields the check to make while the camera is away. Afterwards it must deliver again, under new ids."""
    line, plc = scene.line, scene.witnesses

    def fresh_status() -> object:
        scans = plc.scans
        return wait_until(lambda: plc.scans > scans + 1) and plc.plc_status

    def is_noticed() -> bool:
        time.sleep(0.1)
        return line.metrics().get("edge_camera_up") == 0

    def check() -> None:
        if not wait_until(is_noticed, 20):
            line.oracle.find("camera not missed", "edge_camera_up stayed 1")
        time.sleep(1)
        if getattr(fresh_status(), "ready", 0):
            line.oracle.find("camera not missed", "Ready stayed 1")

    _delivers(scene, rng)
    session = getattr(fresh_status(), "session", None)
    yield check
    if not _delivers(scene, rng):
        line.oracle.find("no service", "the camera did not come back")
    if not wait_until(lambda: getattr(fresh_status(), "session", None) != session, 10):
        line.oracle.find("PLC not told", "a count started again in the same session")
    for part_id in [part_id for part_id, count in Counter(line.belt.judged_ids()).items() if count > 1][:1]:
        line.oracle.find("id used twice", part_id)


@fault("cameras", "disk", "sinks")
def camera_killed(scene: Scene, rng: random.Random) -> bool:
    """Or stopped. At times another has been waiting for its name, and takes over once it may."""
    belt = scene.line.belt
    with _outage(scene, rng) as check:
        rival = belt.spawn() if rng.random() < 0.3 else None
        if rival:
            hold(rng, 3)
            _delivers(scene, rng)
        rng.choice((belt.process.kill, belt.process.terminate))()
        belt.process.wait()
        if not rival:
            check()
        belt.process = rival or belt.spawn()
    return True


@fault("cameras", "disk", "sinks")
def camera_unplugged(scene: Scene, rng: random.Random) -> bool:
    with _outage(scene, rng) as check:
        scene.line.belt.unplug()
        check()
        scene.line.belt.plug_in()
    return True
