"""The process that owns the model: it loads and tests the bundle, then judges one frame at a time."""

import contextlib
import gc
import logging
import mmap
import socket
import sys

import cv2
import msgspec
import numpy as np

from edge.bundle import Bundle
from edge.daemon.messages import MAX_MESSAGE_BYTES, PING, Assignment, Job, Model, Refusal
from edge.errors import BundleError, EdgeError
from edge.frame import Frame
from edge.imaging.decode import decode
from edge.inspector import Inspector
from edge.wire import MAX_HEADER_BYTES

_JOB_BYTES = 2 * MAX_HEADER_BYTES


def main() -> None:
    logging.basicConfig(format="%(message)s")
    channel_fd, memory_fd = map(int, sys.argv[1:])
    with socket.socket(fileno=channel_fd) as channel, contextlib.suppress(ConnectionError):
        try:
            inspector, model = load(msgspec.json.decode(channel.recv(MAX_MESSAGE_BYTES), type=Assignment))
        except EdgeError as error:
            channel.send(msgspec.json.encode(Refusal(str(error))))
            return
        memory = memoryview(mmap.mmap(memory_fd, 0, access=mmap.ACCESS_READ))
        gc.freeze()
        channel.send(msgspec.json.encode(model))
        _serve(inspector, channel, memory)


def load(assignment: Assignment) -> tuple[Inspector, Model]:
    """An Inspector that passed its self-test and is warm. Raises EdgeError."""
    bundle = Bundle.open(assignment.bundle)
    if assignment.bundle_id not in (None, bundle.id):
        raise BundleError(
            f"{bundle.path} changed from {assignment.bundle_id} to {bundle.id} while the station ran; "
            "put it back, or restart the station to serve the new one"
        )
    inspector = Inspector(
        bundle, assignment.backend, assignment.precision, threshold=assignment.threshold, threads=assignment.threads
    )
    _warm_up(inspector)
    return inspector, Model(bundle.id, inspector.backend, inspector.precision, inspector.device)


def _warm_up(inspector: Inspector) -> None:
    """The self-test ran only the model. The decoders and the other stages also set things up on first use."""
    for reference in inspector.bundle.references()[:2]:
        png = inspector.bundle.read(reference.image)
        inspector.inspect(cv2.imencode(".jpg", decode(png))[1].tobytes())
        inspector.inspect(png)


def _serve(inspector: Inspector, channel: socket.socket, memory: memoryview) -> None:
    decode_job = msgspec.json.Decoder(Job).decode
    while message := channel.recv(_JOB_BYTES):
        if message == PING:
            channel.send(PING)
            continue
        job = decode_job(message)
        tags, layout = job.tags, job.layout
        pixels = np.ndarray(layout.shape, layout.dtype, memory) if layout else memory[: job.size]
        frame = Frame(pixels, tags.pixel_format, tags.camera_name, tags.part_id, tags.seq, job.arrived)
        channel.send(inspector.inspect(frame).to_json())
