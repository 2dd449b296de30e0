"""What the survey runs in processes of their own: python far_ends.py echo PORT, or read_page ADDRESS"""

import contextlib
import json
import sys
import time
import urllib.request

import zmq

_PAGE_POLL_S = 0.25
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(address: str) -> bytes:
    with _OPENER.open(address, timeout=10) as reply:
        return bytes(reply.read())


def echo(port: str) -> None:
    """Takes frames, and answers without looking at them. A numbered one gets its number back."""
    router = zmq.Context().socket(zmq.ROUTER)
    router.bind(f"tcp://127.0.0.1:{port}")
    while True:
        peer, header, _ = router.recv_multipart(copy=False)
        numbered = b'"seq"' in header.bytes
        reply = b'{"verdict":"pass","seq":%d}' % json.loads(header.bytes)["msg"]["seq"] if numbered else b"OK"
        router.send_multipart([peer, reply])


def read_page(address: str) -> None:
    """Asks for what the page's script does, as a browser on another machine would."""
    seen = set[str]()
    while True:
        view = json.loads(get(f"{address}state"))
        for image in {part["image"] for part in (view["last"], *view["rejects"]) if part and part["image"]} - seen:
            seen.add(image)
            with contextlib.suppress(OSError):
                get(address + image)
        time.sleep(_PAGE_POLL_S)


if __name__ == "__main__":
    {"echo": echo, "read_page": read_page}[sys.argv[1]](sys.argv[2])
