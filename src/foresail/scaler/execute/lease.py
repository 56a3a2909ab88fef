"""Of several scalers with the same target, only the one that holds its lease acts."""

import hashlib
import math
import secrets
import time
from collections.abc import Callable
from typing import Protocol

FORMAT = 1
RENEW_S, EXPIRY_S = 5, 15


class Record(Protocol):
    """A few words that every scaler of a target can see."""

    def read(self) -> str | None: ...

    def swap(self, old: str | None, new: str | None) -> bool:
        """Only if it is still `old`. None is no record at all."""


class Lease:
    def __init__(
        self, record: Record, place: str, timer: Callable[[], float] = time.monotonic
    ) -> None:
        """`place` is the same after a restart, so a scaler need not wait for its old self."""
        self._record, self._timer = record, timer
        self._place = f"{FORMAT}-{hashlib.sha256(place.encode()).hexdigest()[:8]}-"
        self._holder = f"{self._place}{secrets.token_hex(4)}-"
        # Only at the first look, as two live scalers may claim the same place.
        self._ours = self._place
        self._text: str | None = None
        self._held, self._beats = False, 0
        self._looked_s = self._changed_s = -math.inf

    def hold(self, renew: bool = False) -> bool:
        """Take or keep the lease if possible. `renew` makes sure, as before a write."""
        if not renew and self._timer() - self._looked_s < RENEW_S:
            return self._held
        self._held, self._looked_s = False, -math.inf
        text, now_s = self._record.read(), self._timer()
        if text != self._text:
            # Expiry is by our own timer, so machines need not agree on the time.
            self._text, self._changed_s = text, now_s
        if text is None or text.startswith(self._ours) or now_s - self._changed_s >= EXPIRY_S:
            self._beats += 1
            self._held = self._record.swap(text, f"{self._holder}{self._beats}")
        self._ours, self._looked_s = self._holder, now_s
        return self._held

    def release(self) -> None:
        if self._held and (text := self._record.read()) and text.startswith(self._holder):
            self._record.swap(text, None)
        self._held = False
