"""Steady requests to the lab's site, for a bounded time."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from support.lab import SITE

LIMIT_S = 900


class Load:
    def __init__(self, rps):
        self.rps, self.statuses = rps, []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._send)

    def _send(self):
        due = time.monotonic()
        end = due + LIMIT_S
        with httpx.Client(trust_env=False) as client, ThreadPoolExecutor(32) as pool:
            while due < end and not self._stop.wait(max(0, due - time.monotonic())):
                pool.submit(self._get, client)
                due += 1 / self.rps

    def _get(self, client):
        try:
            self.statuses.append(client.get(SITE).status_code)
        except httpx.HTTPError as error:
            self.statuses.append(type(error).__name__)

    @property
    def tally(self):
        return Counter(self.statuses)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
