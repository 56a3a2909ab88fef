"""Repeating work. Each job has a thread, so one that waits on I/O delays no other."""

import logging
import threading
import time
from collections.abc import Callable

from foresail.errors import ForesailError

Clock = Callable[[], float]

log = logging.getLogger(__name__)


class Job:
    def __init__(self, name: str, period_s: float, action: Callable[[], None]) -> None:
        self.name, self.period_s, self._action = name, period_s, action
        self.trouble: str | None = None
        self._woken = threading.Event()

    def run_once(self) -> None:
        """Never raises. A trouble is logged when it begins and when it ends, not at every try."""
        try:
            self._action()
        except Exception as error:  # no fault may end the loop
            expected = isinstance(error, ForesailError)
            trouble = str(error) if expected else repr(error)
            if trouble != self.trouble:
                log.warning(trouble, extra={"job": repr(self.name)}, exc_info=not expected)
            self.trouble = trouble
        else:
            if self.trouble:
                log.info("Working again.", extra={"job": repr(self.name)})
            self.trouble = None

    def wake(self) -> None:
        self._woken.set()

    def run_until(self, stop: threading.Event, phase_s: float = 0) -> None:
        """Run now, and then `phase_s` after each multiple of the period."""
        while not stop.is_set():
            self.run_once()
            self._woken.wait(self.period_s - (time.time() - phase_s) % self.period_s)
            self._woken.clear()
