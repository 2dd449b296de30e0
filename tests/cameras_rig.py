"""A real `edge camera`, and emulated cameras for it, in a network namespace that has nothing but loopback.

The station stays outside, and is reached through an ipc:// address.
"""

import contextlib
import json
import os
import subprocess
import sys

import pytest
from station import wait_until

_FAKE_GIGE_CAMERA = """
import ctypes, time
aravis = ctypes.CDLL("libaravis-0.8.so.0")
aravis.arv_gv_fake_camera_new.restype = ctypes.c_void_p
camera = ctypes.c_void_p(aravis.arv_gv_fake_camera_new(b"127.0.0.1", b"GV01"))
aravis.g_object_set(camera, b"gvsp-lost-ratio", ctypes.c_double({lost}), None)
time.sleep(600)
"""
RTSP_PUBLISHER = """
import itertools, os, sys, time, av, cv2
images = [cv2.imread(f"{sys.argv[1]}/{index}.png") for index in range(6)]
while True:
    try:
        output = av.open(sys.argv[2], "w", format="rtsp", options={"rtsp_transport": "tcp"})
        stream = output.add_stream("h264", 20, {"preset": "ultrafast", "tune": "zerolatency", "g": "5", "crf": "12"})
        stream.width = stream.height = 512
        output.start_encoding()
        break
    except av.error.FFmpegError:
        time.sleep(0.05)
"""
"""The start of a program that is given a folder of six images and a server's address."""


class Camera:
    def __init__(self, process, output, log):
        self.process, self._output, self.log = process, output, log

    def results(self):
        return [json.loads(line) for line in self._output.read_text().split("\n")[:-1]]

    def wait_for(self, condition):
        """Returns the results, once they meet the condition."""

        def met():
            ended = self.process.poll() is not None
            if condition(results := self.results()):
                return [results]
            assert not ended, self.log.read_text()
            return None

        return wait_until(met)[0]

    def wait_for_log(self, text):
        self.wait_for(lambda _: text in self.log.read_text())

    def finish(self, status=0, timeout_s=60):
        assert self.process.wait(timeout_s) == status, self.log.read_text()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()
        return self.results()

    def stop(self):
        self.process.terminate()
        return self.finish()


class Rig(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        if subprocess.run(["unshare", "-rn", "ip", "link", "set", "lo", "up"]).returncode:
            pytest.skip("needs permission to make a network namespace")
        self.folder, self._count = folder, 0
        self._enter = ["unshare", "-rn"]
        holder = self.spawn("sh", "-c", "ip link set lo up && echo && exec sleep 3600", stdout=subprocess.PIPE)
        with holder.stdout:
            holder.stdout.readline()
        self._enter = ["nsenter", "-t", holder.pid, "-U", "-n", "--preserve-credentials"]

    def spawn(self, *command, **options):
        tied = [*self._enter, "setpriv", "--pdeathsig", "KILL", *command]  # so that it ends with the tests
        process = subprocess.Popen(list(map(str, tied)), stdin=subprocess.DEVNULL, **options)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def python(self, program, *arguments):
        return self.spawn(sys.executable, "-c", program, *arguments)

    def camera(self, *arguments, env=None):
        """Starts `edge camera ARGUMENTS --json`."""
        self._count += 1
        output, log = self.folder / f"camera-{self._count}.jsonl", self.folder / f"camera-{self._count}.log"
        env = {**os.environ, "XDG_STATE_HOME": str(self.folder / "state-home"), **(env or {})}
        with output.open("w") as out, log.open("w") as err:
            command = [sys.executable, "-m", "edge", "camera", *arguments, "--json"]
            return Camera(self.spawn(*command, stdout=out, stderr=err, env=env), output, log)

    def play(self, images, address, rate, parts, *options, size=(512, 512)):
        """pylon's emulator plays the folder's images in name order, over and over: `seq` n is image (n - 1) % count."""
        features = {"Width": size[0], "Height": size[1], "TestImageSelector": "Off"}
        features |= {"ImageFileMode": "On", "ImageFilename": images}
        features |= {"ExposureTimeAbs": 100}  # the emulator sleeps for this, whatever ExposureTime says
        settings = [word for name, value in features.items() for word in ("--set", f"{name}={value}")]
        return self.camera("pylon:emulator", address, *settings, "--rate", rate, "--frames", parts, *options)

    def gige_camera(self, lost=0.0):
        """Aravis's fake camera, as genicam:127.0.0.1. It drops the share `lost` of its packets."""
        return self.python(_FAKE_GIGE_CAMERA.format(lost=lost))
