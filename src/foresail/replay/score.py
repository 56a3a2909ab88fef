"""The simulated service: what a schedule of replicas costs, and what it fails to serve."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foresail.core.series import Floats, Ints
from foresail.core.settings import Settings


@dataclass(frozen=True, eq=False)
class Outcome:
    """Each array has a value a step."""

    ordered: Ints
    ready: Ints  # throughout the step
    hours: Floats  # replica-hours billed
    requests: Floats
    overloaded: Floats  # requests above ready capacity

    @property
    def bill(self) -> float:
        return float(self.hours.sum())

    @property
    def overload(self) -> float:
        return float(self.overloaded.sum() / (self.requests.sum() or 1))

    @property
    def starts(self) -> int:
        return int(np.diff(self.ordered).clip(min=0).sum())


def judge(settings: Settings, ordered: Ints, load_rps: Floats) -> Outcome:
    """A replica is billed from its order and serves after its start-up; unknown steps only cost."""
    load = np.nan_to_num(load_rps)
    lag = settings.startup_s / settings.step_s
    early, late = _ready(ordered, math.ceil(lag)), _ready(ordered, math.floor(lag))
    # With a start-up of 45 s and a step of 60 s, an order serves the step's last quarter.
    excess = sum(
        share * (load - ready * settings.replica_rps).clip(min=0)
        for share, ready in ((lag % 1, early), (1 - lag % 1, late))
    )
    return Outcome(
        ordered=ordered,
        ready=early,
        hours=ordered.astype(float) * (settings.step_s / 3600),
        requests=load * settings.step_s,
        overloaded=np.asarray(excess) * settings.step_s,
    )


def _ready(ordered: Ints, lag: int) -> Ints:
    """Scaling in cancels starting replicas first, so the lowest recent order is what is ready."""
    ready: Ints = sliding_window_view(np.pad(ordered, (lag, 0), mode="edge"), lag + 1).min(axis=1)
    return ready
