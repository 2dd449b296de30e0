"""An old frame does not pass, whether or not its sender says how old it is."""

import json
import math
import signal
import time

import pytest
import zmq
from rig.relay import Relay
from station import request, wait_until

from edge import Frame
from edge.client import Client, dated
from edge.lag import ForeignClock


def port_of(station):
    return int(station.address.rpartition(":")[2])


def test_our_client_dates_each_frame(start, good):
    with Client(start("deadline_ms = 5000").address, 60) as client:
        for age_s, reason in ((0, None), (6, "deadline")):
            client.submit(Frame(good), sender=dated(time.monotonic() - age_s))
            assert client.receive(60).reason == reason


def test_a_frame_that_waited_in_our_client_is_old(start, good):
    station = start("deadline_ms = 1000")
    with Relay(port_of(station), 0) as relay, Client(f"127.0.0.1:{relay.port}", 60) as client:
        client.submit(Frame(good))
        time.sleep(1.2)
        relay.bytes_a_second = math.inf
        assert "ms old" in client.receive(60).message


def test_another_machines_clock_need_not_agree(start, good):
    peer = start("deadline_ms = 5000").connect()

    def ask(delay_s):
        header, pixels = request(good)
        sent = time.monotonic() - 86_400 - delay_s
        sender = {"clock": "elsewhere", "taken": sent, "sent": sent}
        return peer.ask([json.dumps(json.loads(header) | {"sender": sender}).encode(), pixels])["reason"]

    assert [ask(0), ask(6), ask(0)] == [None, "deadline", None]


def test_a_clock_that_drifts_or_stands_still_is_followed_and_a_queue_is_not():
    def last_delay(sent_at, clear):
        clock = ForeignClock()
        return [clock.delay(sent_at(now), now, clear) for now in range(100, 10_000)][-1]

    assert last_delay(lambda now: now * 0.9995, clear=False) < 0.01
    assert last_delay(lambda now: now - 60 * (now > 9990), clear=True) < 0.01
    assert last_delay(lambda now: now - 60 * (now > 9990), clear=False) > 59


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_undated_frames_that_wait_for_a_stalled_station_do_not_pass(start, good, tmp_path, transport):
    bind = "tcp://127.0.0.1:0" if transport == "tcp" else f"ipc://{tmp_path}/frames"
    station = start("deadline_ms = 1000", flags=("--bind", bind, "--metrics", "127.0.0.1:0"))
    known = station.connect()
    wait_until(lambda: known.ask(request(good))["verdict"] == "pass")
    station.process.send_signal(signal.SIGSTOP)
    peers = [known, station.connect(), station.connect(zmq.REQ)]
    for peer in peers:
        peer.send(request(good))
    time.sleep(1.5)
    station.process.send_signal(signal.SIGCONT)
    assert [peer.receive()["reason"] for peer in peers] == ["deadline"] * 3
    wait_until(lambda: known.ask(request(good))["verdict"] == "pass")


@pytest.mark.parametrize("chunk", [1448, 65536])
def test_undated_frames_that_queue_for_a_slow_link_do_not_pass(start, good, chunk):
    station = start("deadline_ms = 1000")
    with Relay(port_of(station), 8 * good.size, chunk) as relay:
        peer = station.connect(address=f"tcp://127.0.0.1:{relay.port}")
        for seq in range(24):  # three seconds' worth
            peer.send(request(good, {"seq": seq}))
        verdicts = {result["seq"]: result["reason"] for result in [peer.receive() for _ in range(24)]}
        assert {verdicts[seq] for seq in range(11, 24)} == {"deadline"}
        wait_until(lambda: peer.ask(request(good))["verdict"] == "pass")


@pytest.mark.parametrize("options", [{}, {"heartbeat_ivl": 100, "heartbeat_timeout": 60_000}])
def test_a_link_that_keeps_up_is_never_taken_for_slow(start, good, options):
    peer = start("deadline_ms = 3000").connect(**options)
    for burst, pause_s in ((1, 0), (2, 0.02)):
        until = time.monotonic() + 3.2
        while time.monotonic() < until:
            for _ in range(burst):
                peer.send(request(good))
            assert [peer.receive()["message"] for _ in range(burst)] == [None] * burst
            time.sleep(pause_s)
