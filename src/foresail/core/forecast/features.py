"""What a model sees. Training and serving both call `features`."""

from dataclasses import dataclass

import numpy as np

from foresail.core.localtime import days_earlier
from foresail.core.series import DAY_S, Floats, Ints, Series, take

HORIZONS = np.array([1, 2, 3, 6, 11, 16, 31, 60])
QUANTILES = np.array([0.5, 0.8, 0.95, 0.99])
WINDOW = 20
DAYS = np.array([1, 2, 7])
LOOKBACK_S = 8 * DAY_S


@dataclass(frozen=True)
class Features:
    level: Floats
    offset: Floats
    window: Floats
    context: Floats

    def encode(self, rps: Floats) -> Floats:
        return np.log((rps + self.offset[:, None]) / (self.level + self.offset)[:, None])

    def decode(self, ratio: Floats) -> Floats:
        return np.exp(ratio) * (self.level + self.offset)[:, None] - self.offset[:, None]


def features(history: Series, rows: Ints, zone: str) -> Features:
    recent = take(history.mean, rows[:, None] - np.arange(WINDOW, 0, -1))
    newest = WINDOW - 1 - np.isfinite(recent)[:, ::-1].argmax(axis=1)
    level = recent[np.arange(len(rows)), newest]
    offset = 0.1 * np.fmax.reduce(recent, axis=1) + 1 / history.step_s
    base = Features(level, offset, recent, recent)
    then = days_earlier(history.start_s + rows * history.step_s, DAYS, zone)
    then = (then - history.start_s) // history.step_s
    before = take(history.mean, then - 1)
    parts = []
    for h in (1, 6, 16):
        after = np.fmax.reduce(take(history.mean, then[..., None] + np.arange(h)), axis=2)
        parts.append(np.log((after + offset[:, None]) / (before + offset[:, None])))
    window = np.nan_to_num(base.encode(recent))
    return Features(level, offset, window, np.nan_to_num(np.hstack(parts)))
