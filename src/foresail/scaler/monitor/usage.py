"""How hard one service's ready replicas work."""

import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from statistics import fmean
from typing import NamedTuple

from foresail.scaler.monitor.containers import Reading

PERIOD_TICKS = 5
# Each container costs a call, so a large service is measured less often.
PERIOD_EACH_S = 0.75

log = logging.getLogger(__name__)


class Usage(NamedTuple):
    cpu: float = math.nan  # the mean share of the limit
    memory_bytes: float = math.nan  # the mean
    seen: int = 0
    replicas: int = 0  # those that were ready from one reading to the next, seen or not


class UsageMonitor:
    def __init__(
        self,
        name: str,
        read: Callable[[Collection[str]], Mapping[str, Reading]],
        ready: Callable[[], Collection[str]],
        period_s: float,
    ) -> None:
        self._read, self._ready, self._period_s = read, ready, period_s
        self._name, self._partial = name, False
        self._asked: set[str] = set()
        self._readings: Mapping[str, Reading] = {}
        self._usage, self._due_s, self._stale_s = Usage(), -math.inf, -math.inf

    @property
    def latest(self) -> Usage:
        return self._usage if time.monotonic() < self._stale_s else Usage()

    def poll(self) -> None:
        asked, began_s = set(self._ready()), time.monotonic()
        if began_s < self._due_s:
            return
        pause_s = PERIOD_EACH_S * len(asked)
        self._due_s = began_s + pause_s - self._period_s / 2
        old, new = self._readings, self._read(asked) if asked else {}
        # Only between two readings as a ready replica, which leaves out the work of starting.
        shares = [
            (now.cpu_s - then.cpu_s) / (now.allowed_s - then.allowed_s)
            for container, now in new.items()
            if (then := old.get(container))
            and now.allowed_s > then.allowed_s
            and now.cpu_s >= then.cpu_s
        ]
        self._usage = Usage(
            cpu=min(fmean(shares), 1) if shares else math.nan,
            memory_bytes=fmean(each.memory_bytes for each in new.values()) if new else math.nan,
            seen=len(new),
            replicas=len(asked & self._asked),
        )
        if asked == self._asked and self._partial != (len(new) < len(asked)):
            self._partial = not self._partial
            seen = f"CPU and memory are seen for {len(new)} of {len(asked)} tasks."
            hint = " Those on other nodes need the agent." if self._partial else ""
            log.info(seen + hint, extra={"service": self._name})
        self._asked, self._readings = asked, new
        self._stale_s = time.monotonic() + 3 * max(self._period_s, pause_s)
