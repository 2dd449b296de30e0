"""The operator page and a real evidence store in this process, fed as the daemon would feed them."""

import contextlib
import http.client
import json
import threading
from urllib.parse import quote, urlsplit

import numpy as np
from delivering import state, station_with

from edge.sinks import evidence, page


def flat(shade, shape=(64, 64)):
    return np.full(shape, shade, np.uint8)


class Line(contextlib.AbstractContextManager):
    """`store` is the `[evidence]` section, if there is one. The other settings are the page's."""

    def __init__(self, folder, store=None, **settings):
        self.state, self.next_parts = state(), list
        self._folder, self._settings = folder, {"bind": "127.0.0.1:0", **settings}
        self._sections = {} if store is None else {"evidence": {"keep_free_mb": 1, **store}}
        self.store = evidence.open_sink(station_with(folder, **self._sections)) if self._sections else None
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._open()
        self._thread = threading.Thread(target=self._tick)
        self._thread.start()

    def send(self, *parts):
        if self.store:
            self.store.deliver(parts, self.state)
        with self._lock:
            return self.page.deliver(parts, self.state)

    def restart_page(self):
        """On another port."""
        with self._lock:
            self.page.close()
            self._open()

    def get(self, path, **headers):
        with contextlib.closing(http.client.HTTPConnection(urlsplit(self.address).netloc, timeout=60)) as connection:
            connection.request("GET", path, headers={name.replace("_", "-"): text for name, text in headers.items()})
            response = connection.getresponse()
            return response.status, response.read(), response.headers

    def view(self):
        return json.loads(self.get("/state")[1])

    def find(self, part_id):
        return json.loads(self.get(f"/find?id={quote(part_id)}")[1])

    def __exit__(self, *exception):
        self._stop.set()
        self._thread.join()
        for sink in filter(None, (self.page, self.store)):
            sink.close()

    def _open(self):
        self.page = page.open_sink(station_with(self._folder, page=self._settings, **self._sections))
        self.page.deliver([], self.state)
        self.address = self.page.address

    def _tick(self):
        while not self._stop.wait(0.05):
            with self._lock:
                self.page.deliver(self.next_parts(), self.state)
