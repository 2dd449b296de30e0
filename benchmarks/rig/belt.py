"""A camera that the station's file names: a real `edge camera`, fed by a publisher that does not count."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import zmq

from rig.parts import Picture

_ADDRESS = "127.0.0.1:5566"
SECTION = f'[cameras.belt]\nsource = "imagezmq://{_ADDRESS}"\npart_id = "2{{seq:09}}"\n'
"""Its ids lie above `oracle.OWN_IDS`."""


class Belt:
    def __init__(self, folder: Path) -> None:
        self._file, self._output = folder / "belt.toml", folder / "belt.jsonl"
        self._file.write_text(SECTION)
        self.plug_in()
        self.process = self.spawn()

    def spawn(self) -> psutil.Popen:
        with self._output.open("a") as output:
            command = [sys.executable, "-m", "edge", "camera", str(self._file), "--json"]
            return psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)

    def plug_in(self) -> None:
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._publisher = self._context.socket(zmq.PUB)
        self._publisher.bind(f"tcp://{_ADDRESS}")

    def unplug(self) -> None:
        self._context.destroy(linger=0)

    def trigger(self, picture: Picture, stamp: int) -> None:
        self._publisher.send_multipart([b'{"msg":null%s}' % picture.layout, picture.pixels(stamp)])

    def judged_ids(self) -> list[int]:
        results = map(json.loads, self._output.read_text().split("\n")[:-1])
        return [result["part_id"] for result in results if result["verdict"] != "error"]
