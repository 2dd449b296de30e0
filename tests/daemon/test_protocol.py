import json
import time

import cv2
import imagezmq
import numpy as np
import pytest
import zmq
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from station import request, wait_until

from edge import Inspector
from edge.errors import FrameError
from edge.wire import parse_header, readable_tags

IDS = {"part_id": "A-1042", "camera": "cam7", "seq": 1042}


def header(**fields):
    return json.dumps({"msg": IDS, **fields}).encode()


def test_the_stock_client_gets_the_inspectors_result(station, demo_bundle, good, defective):
    with imagezmq.ImageSender(station.address) as sender, Inspector(demo_bundle) as inspector:
        sender.zmq_socket.rcvtimeo = 60_000
        for image, verdict in ((good, "pass"), (defective, "fail")):
            jpeg = cv2.imencode(".jpg", image)[1]
            for reply, pixels in ((sender.send_image(IDS, image), image), (sender.send_jpg(IDS, jpeg), jpeg.tobytes())):
                result = json.loads(reply)
                assert result["verdict"] == verdict
                assert result == inspector.inspect(pixels).to_dict() | IDS | {
                    "timings_ms": result["timings_ms"],
                    "recipe": "washer",
                }


@pytest.mark.parametrize(
    ("msg", "camera"),
    [("left", "left"), (7, "7"), (1.5, "1.5"), (None, None), ({"camera": 2, "own": [1]}, "2"), ({}, None)],
)
def test_msg_may_be_text_a_number_null_or_an_object(station, good, msg, camera):
    result = station.connect(zmq.REQ).ask(request(good, msg))
    assert (result["verdict"], result["camera"]) == ("pass", camera)


def test_declared_layouts_give_the_plain_frames_score(station, good):
    peer = station.connect()
    twelve_bits = good.astype(np.uint16) << 4
    scores = [
        peer.ask(request(pixels, msg))["score"]
        for pixels, msg in (
            (good, {"recipe": "washer"}),
            (twelve_bits, {"pixel_format": "Mono12"}),
            (twelve_bits.astype(">u2"), {"pixel_format": "Mono12"}),
            (good.ravel(), {"width": 512, "height": 512}),
            (np.dstack([good] * 3), {"pixel_format": "RGB8", "width": 512}),
        )
    ]
    assert scores[0] is not None
    assert scores == [scores[0]] * 5


@pytest.mark.parametrize("route", [[], [b""], [b"hop", b""]])
def test_a_dealer_may_pipeline(station, good, defective, route):
    peer = station.connect()
    for seq in range(40):
        peer.send([*route, *request(defective if seq % 3 else good, {"seq": seq})])
    for seq in range(40):
        *echoed, reply = peer.socket.recv_multipart()
        result = json.loads(reply)
        assert (echoed, result["seq"], result["verdict"]) == (route, seq, "fail" if seq % 3 else "pass")
    assert peer.is_silent()


REFUSED_WITH_IDS = {
    "one part": ([header()], "one part"),
    "three parts": ([header(), b"a", b"b"], "more than two"),
    "many parts": ([header(), *[b""] * 500], "more than two"),
    "no pixels": ([header(), b""], "empty"),
    "not an image": ([header(), b"hello"], "not an image"),
    "short": ([header(dtype="uint8", shape=[64, 64]), bytes(4095)], "4096 bytes; 4095"),
    "float": ([header(dtype="float32", shape=[64, 64]), bytes(16384)], "float32"),
    "objects": ([header(dtype="object", shape=[64, 64]), bytes(32768)], "object"),
    "no shape": ([header(dtype="uint8"), bytes(4096)], "only one of"),
    "negative": ([header(dtype="uint8", shape=[-64, -64]), bytes(4096)], "shape"),
    "flat": ([header(dtype="uint8", shape=[4096]), bytes(4096)], "need a width and a height"),
    "undeclared": ([header(dtype="uint16", shape=[64, 64]), bytes(8192)], "pixel_format"),
    "oversized": ([header(dtype="uint8", shape=[8192, 4096]), bytes(32 << 20)], "max_frame_mb"),
    "long header": ([header(own="x" * 20_000), b"x"], "the limit is"),
    "wrong width": ([header(msg=IDS | {"width": 8}, dtype="uint8", shape=[64, 64]), bytes(4096)], "width 8"),
    "wrong type": ([header(msg=IDS | {"pixel_format": 8}), b"x"], "pixel_format"),
}


@pytest.mark.parametrize("kind", [zmq.REQ, zmq.DEALER])
@pytest.mark.parametrize("case", REFUSED_WITH_IDS)
def test_a_malformed_request_gets_one_error_with_its_ids(station, good, case, kind):
    parts, cause = REFUSED_WITH_IDS[case]
    peer = station.connect(kind)
    result = peer.ask(parts)
    assert result.items() >= (IDS | {"verdict": "error", "reason": "bad_frame"}).items()
    assert cause in result["message"]
    assert peer.ask(request(good))["verdict"] == "pass"


@pytest.mark.parametrize(
    "text", [b"", b"{", b"\xff\xfe", b"[1]", b'{"msg":[1]}', b'{"msg":"\xff"}', b'{"a":' + b"[" * 9000]
)
def test_an_unreadable_header_gets_one_error(station, good, text):
    peer = station.connect(zmq.REQ)
    assert peer.ask([text, b"x"])["reason"] == "bad_frame"
    assert peer.ask([text])["reason"] == "bad_frame"
    assert peer.ask(request(good))["verdict"] == "pass"
    assert station.metric("edge_worker_restarts_total") == 0


def test_a_frame_for_another_recipe_is_not_judged(station, good):
    result = station.connect().ask(request(good, {"part_id": 5, "recipe": "bolt"}))
    assert (result["verdict"], result["part_id"], result["score"]) == ("error", 5, None)
    assert "'bolt'" in result["message"]


def test_a_blank_frame_is_an_error(station):
    assert station.connect().ask(request(np.zeros((512, 512), np.uint8)))["reason"] == "blank_frame"


def test_the_defaults_admit_a_65_megapixel_colour_camera(start, good):
    frame = cv2.resize(np.dstack([good] * 3), (8192, 8192), interpolation=cv2.INTER_NEAREST)
    assert start().connect().ask(request(frame))["verdict"] == "pass"


def test_results_and_errors_are_published(station, good):
    peer, subscriber = station.connect(), station.connect(zmq.SUB, station.publish, subscribe=b"")
    wait_until(lambda: peer.ask([b"until the subscription has arrived"]) and not subscriber.is_silent())
    replies = [peer.ask(request(good, {"seq": 1})), peer.ask([header()])]
    assert [wait_until(lambda: (r := subscriber.receive())["seq"] and r) for _ in replies] == replies


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("uint8"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["part_id", "camera", "seq", "width", "height"]), inner)
    ),
    max_leaves=5,
)


@settings(deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.dictionaries(st.sampled_from(["msg", "dtype", "shape"]), values))
def test_any_header_is_read_or_refused(fields):
    text = json.dumps(fields).encode()
    salvaged = readable_tags(text)
    try:
        tags = parse_header(text, 1)[0]
    except FrameError:
        return
    assert tags == salvaged


def test_a_frame_that_expired_on_its_way_is_not_judged(station, good):
    peer = station.connect()
    assert peer.ask(request(good, {"expires": time.time() - 1}))["reason"] == "deadline"
    assert peer.ask(request(good, {"expires": time.time() + 600}))["verdict"] == "pass"
