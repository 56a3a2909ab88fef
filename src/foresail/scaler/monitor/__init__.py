"""Reading demand: a collector polls one source and publishes what it last saw."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from foresail.errors import ForesailError
from foresail.scaler.jobs import Clock


class Source(Protocol):
    def read(self) -> Mapping[str, float]:
        """Running totals of arrivals by name. Raises ForesailError rather than report zero."""


@dataclass(frozen=True)
class Snapshot:
    time_s: float
    doubt_s: float  # how far from `time_s` the totals may have been read
    totals: Mapping[str, float]


class Collector:
    def __init__(self, source: Source, clock: Clock) -> None:
        self._source, self._clock = source, clock
        self.wanted: set[str] = set()
        self.latest: Snapshot | None = None

    def poll(self) -> None:
        asked_s = self._clock()
        totals = self._source.read()
        half_s = (self._clock() - asked_s) / 2
        self.latest = Snapshot(asked_s + half_s, abs(half_s), totals)
        if missing := self.wanted - totals.keys():
            raise ForesailError(
                f"{self._source} counts no HTTP requests for {', '.join(sorted(missing))}. "
                f"It counts them for: {', '.join(totals) or 'nothing'}."
            )
