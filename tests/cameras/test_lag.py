import signal
import time

import pytest

_PUBLISHER = """
import itertools, sys, time, cv2, imagezmq
sender = imagezmq.ImageSender("tcp://127.0.0.1:5566", REQ_REP=False)
images = [cv2.imread(f"{sys.argv[1]}/{index}.png", 0) for index in range(2)]
for seq in itertools.count(1):
    sender.send_image({"seq": seq, "part_id": str(time.monotonic()), "expires": time.time() + 0.4}, images[seq % 2])
    time.sleep(0.02)
"""
# No `expires`, and a link on which a backlog comes in more slowly than it is read.
_PUBLISHER_BEHIND_A_SLOW_LINK = """
import contextlib, itertools, socket, sys, threading, time, cv2, imagezmq
sender = imagezmq.ImageSender("tcp://127.0.0.1:5567", REQ_REP=False)

def relay(source, target):
    with contextlib.suppress(OSError), source:
        while data := source.recv(1 << 16):
            target.sendall(data)
            time.sleep(0.003)

def serve(server=socket.create_server(("127.0.0.1", 5566))):
    while True:
        ends = server.accept()[0], socket.create_connection(("127.0.0.1", 5567))
        ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
        for pair in (ends, ends[::-1]):
            threading.Thread(target=relay, args=pair).start()

threading.Thread(target=serve).start()
images = [cv2.imread(f"{sys.argv[1]}/{index}.png", 0) for index in range(2)]
for seq in itertools.count(1):
    sender.send_image({"seq": seq, "part_id": str(time.monotonic())}, images[seq % 2])
    time.sleep(0.05)
"""


@pytest.mark.parametrize(
    ("publisher", "stall_s", "cause"),
    [(_PUBLISHER, 1.2, "had expired"), (_PUBLISHER_BEHIND_A_SLOW_LINK, 2, "stood still")],
    ids=["dated", "undated"],
)
def test_a_subscriber_that_falls_behind_judges_nothing_stale_and_catches_up(
    rig, station, line, publisher, stall_s, cause
):
    """The frames wait in ZeroMQ's and the kernel's buffers, where no high-water mark reaches them."""

    def passes_sent_after(moment, results):
        return [sent for r in results if r["verdict"] == "pass" and (sent := float(r["part_id"])) > moment]

    rig.python(publisher, line)
    camera = rig.camera("imagezmq://127.0.0.1:5566", station.address, "--deadline-ms", 400)
    camera.wait_for(lambda results: passes_sent_after(0, results))
    camera.process.send_signal(signal.SIGSTOP)
    stopped = time.monotonic()
    time.sleep(stall_s)
    resumed = time.monotonic()
    camera.process.send_signal(signal.SIGCONT)
    camera.wait_for(lambda results: passes_sent_after(resumed, results))
    results = camera.stop()
    assert min(passes_sent_after(stopped + 0.1, results)) > resumed - 0.4
    assert any(cause in (r["message"] or "") for r in results)
    numbers = sorted(r["seq"] for r in results if r["seq"])
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
