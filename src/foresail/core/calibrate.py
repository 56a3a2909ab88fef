"""Steers to the objective by following the shadow with the best record."""

import math
from collections import deque

import numpy as np

from foresail.core.series import DAY_S, Floats
from foresail.core.settings import Settings
from foresail.core.shadows import CAUTIONS, Shadows

AIM = 0.7  # the share of the overload budget to spend, as bursts come in lumps
AIM_LIMITS = (0.2, 0.8)  # overspending lowers the aim far, but a quiet day earns little credit
# What a whole budget of overload costs, in perfect bills: below the aim, and on top above it.
PRICE, PENALTY = 0.03, 1.0
SPENT_S = DAY_S
COLD_STEPS = 720


class Calibration:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._shadows = Shadows(settings)
        # One more shadow, which follows each choice as the real scaler is asked to.
        self._followed = deque([0], maxlen=settings.horizon)
        self._missed, self._demand = 0.0, 1e-9

    def step(self, need: float, peaks: Floats) -> tuple[float, int, int]:
        """From the last step's demand and the forecast, in replicas: cover, and the two levels."""
        settings = self._settings
        if not math.isfinite(need):
            return math.nan, settings.min_replicas, settings.max_replicas
        need = min(need, settings.max_replicas)  # more is no shadow's fault
        if self._shadows.steps >= settings.horizon:
            fade = 1 - settings.step_s / SPENT_S
            self._missed = fade * self._missed + max(need - min(self._followed), 0)
            self._demand = fade * self._demand + need

        levels = self._shadows.step(need, peaks)
        best = self._best()
        out_to, in_to = int(levels.scale_out_to.flat[best]), int(levels.scale_in_to.flat[best])
        self._followed.append(max(min(self._followed[-1], in_to), out_to, settings.min_replicas))
        return float(levels.cover.flat[best]), out_to, in_to

    def _best(self) -> int:
        shadows, budget = self._shadows, self._settings.budget
        spent = self._missed / (self._demand * budget)
        aim = min(max(2 * AIM - spent, AIM_LIMITS[0]), AIM_LIMITS[1])
        # One standard error is added, so that a few large misses weigh more than many small ones.
        used = (shadows.overload + np.sqrt(shadows.variance)) / (shadows.demand * budget)
        cost = shadows.bill / shadows.demand + PRICE * used + PENALTY * np.maximum(used - aim, 0)
        if shadows.steps < COLD_STEPS:  # a short record proves nothing, so begin near the objective
            warm, plain = shadows.steps / COLD_STEPS, -math.log(budget)
            least, most = plain * (1 - warm), 1.15 * plain + CAUTIONS[-1] * warm
            cost[:, np.less(CAUTIONS, least) | np.greater(CAUTIONS, most)] = np.inf
        return int(cost.argmin())

    def price(self) -> float:
        """The replica-steps paid, near the objective, to avoid one replica-step of overload."""
        shadows, budget = self._shadows, self._settings.budget
        used = shadows.overload / (shadows.demand * budget)
        tight, loose = (shadows.bill[used <= max(limit, used.min())].min() for limit in (0.5, 1.5))
        return max(float(tight - loose) / shadows.demand, PRICE) / budget
