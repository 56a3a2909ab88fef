"""Steady requests to the lab's site, for a bounded time."""

import asyncio
import threading
from collections import Counter

from sample.load import send
from support.lab import SITE

LIMIT_S = 900


class Load:
    def __init__(self, rps, url=SITE):
        self.rps, self.replies = rps, []
        sending = send(url, lambda _: self.rps, LIMIT_S, self.replies.append)
        self._thread = threading.Thread(target=asyncio.run, args=(sending,))

    @property
    def tally(self):
        return Counter(reply.status for reply in list(self.replies))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.rps = None
        self._thread.join()
