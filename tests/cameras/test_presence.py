"""The station knows its cameras, and where each one's count stands."""

import contextlib
import signal

import pytest
from station import Station, request, wait_until

from edge import Frame
from edge.client import Client, dated
from edge.sinks import CameraState
from edge.sinks.plc.simulator import Program, Simulator

SETTINGS = """
bind = "ipc://frames"
deadline_ms = 30000
[plc]
bind = "127.0.0.1:0"
[cameras.top]
source = "imagezmq://127.0.0.1:5566"
"""
_PUBLISHER = """
import time, imagezmq, numpy
from edge.demo.simulator import draw_part
sender, rng = imagezmq.ImageSender("tcp://127.0.0.1:5566", REQ_REP=False), numpy.random.default_rng()
while True:
    sender.send_image("top", draw_part(rng, defective=False))
    time.sleep(0.1)
"""


@pytest.fixture
def serve(tmp_path_factory, demo_bundle):
    """The same station each time."""
    home = tmp_path_factory.mktemp("own")
    with contextlib.ExitStack() as stack:

        def start_station():
            (home / "state" / "status.json").unlink(missing_ok=True)
            own = Station(home, demo_bundle, SETTINGS, flags=("--metrics", "127.0.0.1:0"), allow_repeats=False)
            stack.enter_context(contextlib.closing(own)).wait_started()
            return own, stack.enter_context(Simulator(own.sinks["plc"]))

        yield start_station


def wait_absent(station, plc):
    station.wait_for("edge_alarm", 1, alarm="camera_absent")
    plc.wait_for(lambda status: status.heartbeat and status.alarm and not status.ready)
    assert (station.metric("edge_camera_up"), station.get("/readyz")[0]) == (0, 200)


def wait_feeding(station, plc, after):
    plc.wait_for(lambda status: status.ready and any(slot.code == 1 and slot.id > after for slot in plc.results))
    assert station.metric("edge_camera_up", camera="top") == 1


def test_ready_follows_the_camera_and_no_id_is_used_twice(rig, serve):
    station, plc = serve()
    wait_absent(station, plc)
    publisher, camera = rig.python(_PUBLISHER), rig.camera(station.file)
    wait_feeding(station, plc, after=0)
    assert (min(slot.id for slot in plc.results if slot.id), len(plc.sessions)) == (1, 1)

    for number, ending in enumerate((signal.SIGKILL, signal.SIGTERM), 1):
        camera.process.send_signal(ending)
        wait_absent(station, plc)
        camera = rig.camera(station.file)
        wait_feeding(station, plc, after=number * 10**6)
        assert len(plc.sessions) == number + 1

    publisher.kill()
    wait_absent(station, plc)
    with contextlib.closing(Program(station.sinks["plc"])) as program:
        wait_until(lambda: program.camera(1) == CameraState(up=False, count=3 * 10**6))
    ids = [slot.id for slot in plc.results if slot.id]
    assert len(ids) == len(set(ids))

    wait_until(lambda: "3000000" in (station.status_file.parent / "counts.json").read_text())
    station.close()
    camera.process.kill()
    station, plc = serve()
    wait_absent(station, plc)
    rig.python(_PUBLISHER)
    rig.camera(station.file)
    wait_feeding(station, plc, after=0)
    assert min(slot.id for slot in plc.results if slot.id) == 4 * 10**6 + 1


def test_a_camera_that_stands_still_is_absent(rig, serve):
    station, plc = serve()
    rig.python(_PUBLISHER)
    camera = rig.camera(station.file)
    wait_feeding(station, plc, after=0)
    camera.process.send_signal(signal.SIGSTOP)
    wait_absent(station, plc)
    last = max(slot.id for slot in plc.results)
    camera.process.send_signal(signal.SIGCONT)
    wait_feeding(station, plc, after=last)


def test_a_cameras_name_is_its_own_while_it_runs(rig, serve, good):
    station, plc = serve()
    rig.python(_PUBLISHER)
    first = rig.camera(station.file)
    wait_feeding(station, plc, after=0)
    second = rig.camera(station.file)
    second.wait_for_log("another edge camera feeds the station under this name")
    station.wait_for("edge_alarm", 1, alarm="id_conflict")
    assert station.connect().ask(request(good, "top"))["reason"] == "id_conflict"
    assert second.results() == []
    first.stop()
    assert second.wait_for(len)[0]["seq"] == 10**6 + 1


def test_the_plc_gets_no_pass_for_a_backlog(serve, parts):
    station, plc = serve()
    with Client(station.address, 60) as client:
        for seq, picture in enumerate((parts.good[0], parts.bad[0]), 1):
            client.submit(Frame(picture, camera="top", seq=seq), sender=dated(-86_400, stored=True))
            result = client.receive(60)
            assert (result.verdict, result.backlog) == (("pass", "fail")[seq - 1], True)
    assert [(slot.id, slot.code, slot.age_ms) for slot in plc.wait_results(2)] == [(1, 16, 32767), (2, 2, 32767)]


def test_allow_repeats_at_the_top_of_the_file_holds_for_its_cameras(rig, station):
    cameras = f'[cameras.top]\nsource = "imagezmq://127.0.0.1:5566"\nstation = "{station.address}"'
    (file := rig.folder / "cameras.toml").write_text(f"allow_repeats = true\ndeadline_ms = 30000\n{cameras}")
    rig.python(_PUBLISHER.replace("draw_part(rng,", "draw_part(numpy.random.default_rng(1),"))
    results = rig.camera(file).wait_for(lambda results: sum(bool(each["seq"]) for each in results) >= 3)
    assert {each["verdict"] for each in results if each["seq"]} == {"pass"}
