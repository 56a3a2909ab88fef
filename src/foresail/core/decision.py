"""What a policy is told at a tick, and what it answers."""

import math
from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True, slots=True)
class Outlook:
    """What is known and expected at the start of a step. It holds for all the step's ticks."""

    last_rps: float  # the mean of the step before; NaN when unknown
    forecast_rps: float  # the median for this step
    cover_rps: float  # what capacity should cover until a replica ordered now is ready
    scale_out_to: int
    scale_in_to: int
    model: str


@dataclass(frozen=True, slots=True)
class Observation:
    """The service at this tick."""

    replicas: int  # ordered, whether ready or not
    recent_rps: float = math.nan  # over a window shorter than a step, where measured
    recent_s: float = 0.0
    complete: bool = True  # False when a source is silent: then any demand is a lower bound
    rolling_out: bool = False


class Reason(StrEnum):
    PAUSED = "paused"
    AT_MAX = "at_max"
    AT_MIN = "at_min"
    DEMAND_NOW = "demand_now"
    RECENT_SURGE = "recent_surge"
    ROLLOUT = "rollout"
    UNKNOWN_DEMAND = "unknown_demand"
    FORECAST_UP = "forecast_up"
    FORECAST_DOWN = "forecast_down"
    STEADY = "steady"
    UTILISATION = "utilisation"


BECAUSE = {
    Reason.PAUSED: "the service was scaled to zero, which pauses Foresail",
    Reason.AT_MAX: "that is the maximum, though {wanted} are wanted",
    Reason.AT_MIN: "that is the minimum",
    Reason.DEMAND_NOW: "demand is {demand} req/s now",
    Reason.RECENT_SURGE: "a surge needed them a moment ago",
    Reason.ROLLOUT: "a rollout is under way",
    Reason.UNKNOWN_DEMAND: "demand is unknown, or only a part of it is known",
    Reason.FORECAST_UP: "demand may reach {cover} req/s before a later replica could be ready",
    Reason.FORECAST_DOWN: "demand should stay under {cover} req/s, and these leave a margin",
    Reason.STEADY: "they cover the {cover} req/s that demand may reach",
    Reason.UTILISATION: "that keeps utilisation near its target at {demand} req/s",
}


@dataclass(frozen=True, slots=True)
class Decision:
    time_s: float
    before: int
    after: int
    wanted: int  # before the minimum and maximum
    reason: Reason
    demand_rps: float
    forecast_rps: float
    cover_rps: float
    model: str

    @property
    def sentence(self) -> str:
        if self.after == self.before:
            action = f"Holding at {self.after}"
        else:
            way = "out" if self.after > self.before else "in"
            action = f"Scaling {way} from {self.before} to {self.after}"
        because = BECAUSE[self.reason].format(
            wanted=self.wanted, demand=_rate(self.demand_rps), cover=_rate(self.cover_rps)
        )
        return f"{action}: {because} ({self.model})."


def _rate(rps: float) -> str:
    return f"{rps:,.0f}" if rps >= 100 else f"{rps:.3g}"
