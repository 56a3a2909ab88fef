"""Finds how cautious to be, by running many cautions in shadow."""

import math

import numpy as np

from foresail.core.forecast.features import QUANTILES
from foresail.core.series import Floats
from foresail.core.settings import Settings

# A caution c stands for the quantile 1 - exp(-c).
CAUTIONS = np.geomspace(0.7, 40, 64)
HYSTERESIS = 1.3
MEMORY_STEPS = 14 * 1440
AIM = 0.8


def _weights(cautions: Floats) -> Floats:
    known = -np.log1p(-QUANTILES)
    right = np.clip(np.searchsorted(known, cautions), 1, len(known) - 1)
    share = (cautions - known[right - 1]) / (known[right] - known[right - 1])
    weights = np.zeros((len(cautions), len(known)))
    weights[np.arange(len(cautions)), right - 1] = 1 - share
    weights[np.arange(len(cautions)), right] = share
    return weights


LEVELS = np.stack([_weights(CAUTIONS), _weights(CAUTIONS * HYSTERESIS)])


class Calibration:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._orders = np.full((settings.horizon, len(CAUTIONS)), np.nan)
        self._steps = 0
        self.bill = np.zeros(len(CAUTIONS))
        self.overload = np.zeros(len(CAUTIONS))
        self.demand = 0.0

    def step(self, need: float, peaks: Floats) -> tuple[float, int, int]:
        settings = self._settings
        if not math.isfinite(need):
            return math.nan, 0, 0
        last = self._orders[(self._steps - 1) % settings.horizon]
        if self._steps >= settings.horizon:
            keep = 1 - 1 / MEMORY_STEPS
            self.bill = keep * self.bill + last
            self.overload = keep * self.overload + np.maximum(need - self._orders.min(axis=0), 0)
            self.demand = keep * self.demand + need
        levels = LEVELS @ peaks
        out_to, in_to = np.ceil(np.maximum(levels, need) - 1e-9)
        self._orders[self._steps % settings.horizon] = np.maximum(
            np.fmax(np.fmin(last, in_to), out_to), settings.min_replicas
        )
        self._steps += 1
        prior = 60 * need * np.exp(-CAUTIONS) * 0.1
        fits = self.overload + prior <= AIM * settings.budget * (self.demand + 60 * need)
        chosen = int(fits.argmax()) if fits.any() else -1
        return float(levels[0, chosen]), int(out_to[chosen]), int(in_to[chosen])

    def price(self) -> float:
        """Replica-steps that one replica-step less of overload costs, at the objective."""
        allowed = self._settings.budget * self.demand
        strict, loose = np.interp([allowed / 2, allowed * 2], self.overload[::-1], self.bill[::-1])
        return max(1.0, float((strict - loose) / (1.5 * allowed))) if allowed else 1.0
