"""Each model behind a real `edge serve`, with the simulated PLC, and a worker that is killed with a frame in hand."""

import contextlib
import itertools
import tempfile
import time
from pathlib import Path

from gpu.proof.machine import gpu_backends
from gpu.proof.models import each_model
from gpu.proof.verdicts import OnTheCpu
from station import Station, wait_until

from edge import Frame
from edge.client import Client
from edge.sinks.plc.simulator import Simulator

_SETTINGS = 'backend = "{}"\nany_scene = true\ndeadline_ms = 30000\nlimits.hang_ms = 30000\nplc.bind = "127.0.0.1:0"'


def through_a_station(sheet):
    backends = gpu_backends(sheet)
    for model, backend in itertools.product(each_model(sheet) if backends else (), backends):
        with sheet.row(f"{model}, {backend}") as figures, tempfile.TemporaryDirectory() as folder:
            cpu, started = OnTheCpu(model), time.monotonic()
            with contextlib.closing(Station(Path(folder), model.bundle, _SETTINGS.format(backend))) as station:
                while not station.status_file.exists() and station.process.poll() is None:
                    time.sleep(0.05)  # an engine may take minutes to build
                figures["start_s"] = round(time.monotonic() - started, 1)
                _serve(station.wait_started(), backend, cpu, figures)


def _serve(station, backend, cpu, figures):
    lost, replies = len(cpu.frames) // 2, []
    with Simulator(station.sinks["plc"]) as plc, Client(station.address, 60) as camera:
        plc.wait_for(lambda status: status.ready)
        for number, pixels in enumerate(cpu.frames):
            frame = Frame(pixels, part_id=str(1000 + number))
            replies.append(
                _kill_the_worker(station, camera, frame, figures) if number == lost else camera.inspect(frame)
            )
            plc.wait_results(len(replies))
    figures.update(killed_frame=replies[lost].reason, plc_results=len(plc.results), precision=replies[0].precision)
    assert replies[lost].verdict == "error", "a frame was judged by a worker that was dead"
    assert [(slot.id, slot.verdict) for slot in plc.results] == [
        (int(reply.part_id), reply.verdict) for reply in replies
    ], "the PLC's verdicts are not the replies'"
    judged = {number: reply for number, reply in enumerate(replies) if number != lost}
    cpu.require_agreement(judged, figures)
    served = {(reply.backend, reply.precision) for reply in judged.values() if reply.verdict != "error"}
    assert served == {(backend, replies[0].precision)}, f"it served on {served}"
    station.assert_balanced()


def _kill_the_worker(station, camera, frame, figures):
    worker = station.freeze_worker()
    camera.submit(frame)
    camera.submit(Frame(b"no image", challenge=True))  # it waits behind that one, which shows that that one has arrived
    station.wait_for("edge_queue_depth", 1)
    worker.kill()
    killed = time.monotonic()
    (reply,) = (reply for reply in (camera.receive(60), camera.receive(60)) if reply.part_id == frame.part_id)
    station.wait_for("edge_worker_restarts_total", 1)
    wait_until(lambda: station.metric("edge_ready"))
    figures["restart_s"] = round(time.monotonic() - killed, 1)
    return reply
