"""What the daemon adds to a model's own time, beside a bare pyzmq round trip of the same frames.

python benchmarks/daemon.py BUNDLE [--images DIR]

Without --images it sends simulated parts, which suit the demo bundle.
"""

import contextlib
import gc
import itertools
import multiprocessing
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from time import monotonic

import click
import msgspec
import numpy as np
import zmq

from edge.bench import load
from edge.bench.frames import choose_frames
from edge.bench.hardware import describe_hardware, resident_mb
from edge.bench.latency import summarize
from edge.cli import options
from edge.client import Client
from edge.daemon.launch import local_station
from edge.demo.simulator import draw_part
from edge.frame import Image
from edge.inspector import Inspector

ROUNDS = 10
ROUND_S = 0.2
REPLY_TIMEOUT_MS = 10_000


def echo(addresses: Connection) -> None:
    router = zmq.Context().socket(zmq.ROUTER)
    addresses.send(f"tcp://127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}")
    while True:
        peer, _, _ = router.recv_multipart(copy=False)
        router.send_multipart([peer, b"OK"])


@contextlib.contextmanager
def bare_server() -> Iterator[str]:
    spawner = multiprocessing.get_context("spawn")
    addresses, far_end = spawner.Pipe()
    process = spawner.Process(target=echo, args=(far_end,), daemon=True)
    process.start()
    try:
        yield addresses.recv()
    finally:
        process.kill()


def round_trip_to(address: str) -> Callable[[Image], bytes]:
    """The same client for the bare server and the daemon."""
    dealer: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
    dealer.set(zmq.RCVTIMEO, REPLY_TIMEOUT_MS)
    dealer.connect(address)

    def round_trip(image: Image) -> bytes:
        dealer.send(msgspec.json.encode({"msg": "cam0", "dtype": "uint8", "shape": image.shape}), zmq.SNDMORE)
        dealer.send(image.data)
        reply = dealer.recv()
        if b'"verdict":"error"' in reply:
            raise click.ClickException(f"the daemon did not inspect a frame: {reply.decode()}")
        return reply

    return round_trip


def take_turns(calls: dict[str, Callable[[Image], object]], images: list[Image]) -> dict[str, list[float]]:
    """Short rounds in rotation, so that a change in the machine's load reaches every contender."""
    timings: dict[str, list[float]] = {name: [] for name in calls}
    frames = itertools.cycle(images)
    for _, (name, call) in itertools.product(range(ROUNDS), calls.items()):
        call(next(frames))
        until = monotonic() + ROUND_S
        while (started := monotonic()) < until:
            call(next(frames))
            timings[name].append(monotonic() - started)
    return timings


def frames_for(inspector: Inspector, folder: Path | None) -> list[Image]:
    if folder:
        return choose_frames(inspector, folder).images
    rng = np.random.default_rng(0)
    return [draw_part(rng, defective=index % 4 == 0) for index in range(32)]


@click.command(cls=options.Command, help=__doc__)
@options.bundle_argument
@click.option("--images", "folder", type=options.FOLDER)
def main(bundle: Path, folder: Path | None) -> None:
    inspector = Inspector(bundle)
    images = frames_for(inspector, folder)
    click.echo(f"{describe_hardware()}; {inspector.backend} {inspector.precision}; frames of {images[0].shape}")
    gc.disable()
    with bare_server() as bare_address, local_station(bundle) as station, Client(station.bind) as client:
        calls: dict[str, Callable[[Image], object]] = {
            "in process": inspector.inspect,
            "bare round trip": round_trip_to(bare_address),
            "through the daemon": round_trip_to(station.bind),
        }
        latencies = {name: summarize(seconds) for name, seconds in take_turns(calls, images).items()}
        rate_hz = load.throughput(client, images, seconds=2)
        half_load = load.at_rate(client, images, rate_hz / 2, count=round(rate_hz))
        memory_mb = resident_mb(station.pid)
    model, bare, daemon = (latency.p50_ms for latency in latencies.values())
    inspected = [sample.seconds for sample in half_load if sample.inspected]
    rows = {
        **latencies,
        "the daemon adds": f"{daemon - model:.3f} ms at p50, {(daemon - model) / bare:.2f}x the bare round trip",
        "throughput": f"{rate_hz:.0f} frames/s, the client included",
        "at half that rate": f"{summarize(inspected)}, {len(half_load) - len(inspected)} errors",
        "daemon's memory": f"{memory_mb:.0f} MB (sum of RSS)",
    }
    for name, value in rows.items():
        click.echo(f"{name:19} {value}")


if __name__ == "__main__":
    main()
