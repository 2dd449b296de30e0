import hashlib
import json
import os
import shutil
import signal
import socket
import time

import onnx.parser
import psutil
import pytest
import zmq
from helpers import run
from station import FREE_PORTS, request, wait_until

PATIENT = "deadline_ms = 30000\n[limits]\n"


def send_all(peer, image, count):
    for seq in range(count):
        peer.send(request(image, {"seq": seq}))


def outcomes(peer, count):
    results = [peer.receive() for _ in range(count)]
    assert peer.is_silent()
    return {result["seq"]: result["reason"] or result["verdict"] for result in results}


def wait_replaced(station, restarts=1):
    station.wait_for("edge_worker_restarts_total", restarts)
    station.wait_for("edge_ready", 1)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_hung_worker_is_answered_for_and_replaced(start, good):
    station = start("deadline_ms = 500\n[limits]\nhang_ms = 1500")
    peer, worker = station.connect(), station.freeze_worker()
    send_all(peer, good, 3)
    results = [peer.receive() for _ in range(3)]
    assert [result["reason"] for result in results] == ["deadline"] * 3
    assert all(500 <= result["timings_ms"]["total"] < 1900 for result in results)
    wait_replaced(station)
    assert has_ended(worker)
    assert peer.ask(request(good))["verdict"] == "pass"
    station.assert_balanced()


def test_a_late_result_is_dropped_and_costs_no_restart(start, good, defective):
    station = start("deadline_ms = 1000\n[limits]\nhang_ms = 60000")
    peer, worker = station.connect(), station.freeze_worker()
    assert peer.ask(request(good))["reason"] == "deadline"
    peer.send(request(defective, {"seq": 2}))
    station.wait_for("edge_queue_depth", 1)
    worker.resume()
    assert outcomes(peer, 1) == {2: "defect"}
    assert station.metric("edge_parts_total", verdict="pass") == 0
    assert station.metric("edge_worker_restarts_total") == 0


def test_a_worker_that_freezes_on_an_idle_line_is_replaced(start, good):
    station = start(PATIENT + "hang_ms = 1000")
    station.freeze_worker()
    wait_replaced(station)
    assert station.connect().ask(request(good))["verdict"] == "pass"


def test_a_killed_worker_is_answered_for_and_replaced(start, good):
    station = start()
    peer, worker = station.connect(), station.freeze_worker()
    send_all(peer, good, 3)
    station.wait_for("edge_queue_depth", 2)
    station.assert_balanced()
    worker.kill()
    assert outcomes(peer, 3) == {0: "worker_fault", 1: "not_ready", 2: "not_ready"}
    wait_replaced(station)
    assert peer.ask(request(good))["verdict"] == "pass"
    station.assert_balanced()


# Adds 0 to the model's output, by a look-up that is out of bounds when the first pixel is 201.
TRAP = """
trap (uint8[1, H, W, 1] pixels, float[1, N] trap_in) => (float[1, N] trap_out)
    <int64[1] trap_all = {-1}, int64 trap_first = {0}, int64 trap_key = {201}, float[1] trap_table = {0}> {
    trap_flat = Reshape(pixels, trap_all)
    trap_pixel = Gather(trap_flat, trap_first)
    trap_value = Cast<to = 7>(trap_pixel)
    trap_sprung = Equal(trap_value, trap_key)
    trap_index = Cast<to = 7>(trap_sprung)
    trap_zero = Gather(trap_table, trap_index)
    trap_out = Add(trap_in, trap_zero)
}"""


def test_a_back_end_that_fails_gets_a_fresh_worker(start, good, demo_bundle, tmp_path):
    bundle = shutil.copytree(demo_bundle, tmp_path / "copy.bundle")
    manifest = json.loads((bundle / "manifest.json").read_text())
    file = bundle / manifest["graphs"]["f32"]
    model, trap = onnx.load(file), onnx.parser.parse_graph(TRAP)
    trap.node[-1].input[0], model.graph.output[0].name = model.graph.output[0].name, "trap_out"
    model.graph.node.extend(trap.node)
    model.graph.initializer.extend(trap.initializer)
    onnx.save(model, file)
    manifest["sha256"][file.name] = hashlib.sha256(file.read_bytes()).hexdigest()
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    station = start('backend = "onnxruntime"\nprecision = "f32"\ndeadline_ms = 30000', bundle)
    peer, worker, marked = station.connect(), station.worker(), good.copy()
    marked[:8, :8] = 201
    assert peer.ask(request(marked))["reason"] == "worker_fault"
    wait_replaced(station)
    assert has_ended(worker)
    assert peer.ask(request(good))["verdict"] == "pass"
    station.assert_balanced()


def test_a_replacement_never_serves_another_bundle(start, good, demo_bundle, tmp_path):
    bundle = shutil.copytree(demo_bundle, tmp_path / "copy.bundle")
    station = start(bundle=bundle)
    peer = station.connect()
    first = peer.ask(request(good))
    original = (bundle / "manifest.json").read_text()
    edited = json.loads(original)
    edited["origin"]["note"] = "edited"
    (bundle / "manifest.json").write_text(json.dumps(edited))
    station.worker().kill()
    wait_until(lambda: f"changed from {first['bundle']}" in station.log.read_text())
    assert peer.ask(request(good))["reason"] == "not_ready"
    assert station.get("/readyz")[0] == 503
    (bundle / "manifest.json").write_text(original)
    wait_replaced(station)
    assert peer.ask(request(good)) | {"timings_ms": None} == first | {"timings_ms": None}


@pytest.mark.parametrize("limits", ["queue_frames = 4", "queue_mb = 1\nmax_frame_mb = 1"])
def test_a_flood_is_bounded_and_leaves_room_for_another_camera(start, good, limits):
    station = start(PATIENT + limits)
    flood, other, worker = station.connect(), station.connect(), station.freeze_worker()
    send_all(flood, good, 30)
    station.wait_for("edge_parts_total", 25, reason="overload")
    send_all(other, good, 1)
    station.wait_for("edge_parts_total", 26, reason="overload")
    assert station.metric("edge_queue_depth") == 4
    worker.resume()
    assert outcomes(other, 1) == {0: "pass"}
    assert outcomes(flood, 30) == {seq: "pass" if seq < 4 else "overload" for seq in range(30)}
    station.assert_balanced()


def test_cameras_take_turns(start, good):
    station = start('publish = "tcp://127.0.0.1:0"\ndeadline_ms = 30000')
    flood, other = station.connect(), station.connect()
    subscriber = station.connect(zmq.SUB, station.publish, subscribe=b"")
    wait_until(lambda: flood.ask([b"until the subscription has arrived"]) and not subscriber.is_silent())
    worker = station.freeze_worker()
    send_all(flood, good, 20)
    station.wait_for("edge_queue_depth", 19)
    other.send(request(good, "other"))
    station.wait_for("edge_queue_depth", 20)
    worker.resume()
    order = [wait_until(lambda: (r := subscriber.receive())["verdict"] == "pass" and r)["camera"] for _ in range(21)]
    assert order.index("other") == 2


def test_a_client_that_leaves_is_counted(start, good):
    station = start()
    peer, worker = station.connect(), station.freeze_worker()
    send_all(peer, good, 2)
    station.wait_for("edge_queue_depth", 1)
    peer.socket.close()
    time.sleep(1)
    worker.resume()
    station.wait_for("edge_replies_undelivered_total", 1)
    assert station.connect().ask(request(good))["verdict"] == "pass"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_group_drains_the_queue(start, good, number):
    station = start()
    peer, worker = station.connect(), station.freeze_worker()
    send_all(peer, good, 5)
    station.wait_for("edge_queue_depth", 4)
    os.killpg(station.process.pid, number)
    wait_until(lambda: station.get("/readyz")[0] == 503)
    assert peer.ask(request(good))["reason"] == "not_ready"
    worker.resume()
    assert outcomes(peer, 5) == dict.fromkeys(range(5), "pass")
    assert station.process.wait(60) == 0
    assert has_ended(worker)
    assert not station.status_file.exists()


def test_even_a_frozen_worker_dies_with_the_daemon(start):
    station = start()
    worker = station.freeze_worker()
    assert psutil.Process(station.process.pid).children(recursive=True) == [worker]
    station.process.kill()
    assert wait_until(lambda: has_ended(worker))


def test_frames_get_not_ready_while_the_model_loads(start, good, tmp_path):
    address = f"ipc://{tmp_path}/in"
    station = start(wait=False, flags=(*FREE_PORTS, "--bind", address))
    worker = station.freeze_worker()
    peer = station.connect(address=address)
    assert peer.ask(request(good, {"seq": 9})).items() >= {"seq": 9, "reason": "not_ready"}.items()
    worker.resume()
    station.wait_started()
    assert peer.ask(request(good))["verdict"] == "pass"


def test_a_load_that_hangs_ends_the_daemon(start):
    station = start("[limits]\nload_timeout_s = 1", wait=False)
    station.freeze_worker()
    assert station.process.wait(60) == 2
    assert "load_timeout_s" in station.log.read_text()


@pytest.mark.parametrize("check", [[], ["--check"]])
def test_an_unusable_bundle_exits_with_the_reason(demo_bundle, tmp_path, check):
    bundle = shutil.copytree(demo_bundle, tmp_path / "copy.bundle")
    (bundle / "references.json").write_text("[]")
    assert "does not match its hash" in run("edge", "serve", "--bundle", bundle, *FREE_PORTS, *check, status=2).stderr


def test_a_taken_port_stops_the_start_but_not_the_check(demo_bundle, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        serve = ("edge", "serve", "--bundle", demo_bundle, *FREE_PORTS)
        assert address in run(*serve, "--bind", f"tcp://{address}", status=2).stderr
        assert address in run(*serve, "--metrics", address, status=2).stderr
        (tmp_path / "station.toml").write_text(f'publish = "tcp://{address}"\n[access]\nallow = ["127.0.0.1"]')
        assert address in run(*serve, tmp_path / "station.toml", status=2).stderr
        assert run(*serve, "--bind", f"tcp://{address}", "--check").stdout.startswith("ok: bundle")


def test_an_ipc_address_is_not_taken_from_a_station_or_a_file(start, demo_bundle, good, tmp_path):
    address = f"ipc://{tmp_path}/in"
    station = start(flags=(*FREE_PORTS, "--bind", address))
    (tmp_path / "notes").write_text("mine")
    for taken, cause in ((address, "already in use"), (f"ipc://{tmp_path}/notes", "a file is there")):
        assert cause in run("edge", "serve", "--bundle", demo_bundle, *FREE_PORTS, "--bind", taken, status=2).stderr
    assert station.connect(address=address).ask(request(good))["verdict"] == "pass"
    assert (tmp_path / "notes").read_text() == "mine"
