"""What a policy is told at a tick, and what it answers."""

import math
from dataclasses import dataclass
from enum import StrEnum

# (time, count) pairs that a policy wants to remember until the next tick.
Advice = tuple[tuple[float, int], ...]


@dataclass(frozen=True, slots=True)
class Outlook:
    """What is known and expected at the start of a step. It holds for all the step's ticks."""

    last_rps: float  # the mean of the step before; NaN when unknown
    forecast_rps: float  # the median for this step
    ahead_rps: float  # the point forecast for when a replica ordered now is ready
    cover_rps: float  # what capacity should cover until then, to hold the objective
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
    POINT_FORECAST = "point_forecast"
    COOLDOWN = "cooldown"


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
    Reason.POINT_FORECAST: "the forecast is {ahead} req/s",
    Reason.COOLDOWN: "the count changed too recently to scale in",
}


@dataclass(frozen=True, slots=True)
class Decision:
    time_s: float
    before: int
    after: int
    wanted: int  # before the minimum and maximum
    reason: Reason
    demand_rps: float
    outlook: Outlook

    @property
    def record(self) -> dict[str, str | float]:
        """The one flat form that the journal, the log and the API share."""
        return {
            "time_s": self.time_s,
            "before": self.before,
            "after": self.after,
            "wanted": self.wanted,
            "reason": self.reason.value,
            "demand_rps": self.demand_rps,
            "forecast_rps": self.outlook.forecast_rps,
            "cover_rps": self.outlook.cover_rps,
            "model": self.outlook.model,
            "sentence": self.sentence,
        }

    @property
    def sentence(self) -> str:
        if self.after == self.before:
            action = f"Holding at {self.after}"
        else:
            way = "out" if self.after > self.before else "in"
            action = f"Scaling {way} from {self.before} to {self.after}"
        because = BECAUSE[self.reason].format(
            wanted=self.wanted,
            demand=format_rate(self.demand_rps),
            cover=format_rate(self.outlook.cover_rps),
            ahead=format_rate(self.outlook.ahead_rps),
        )
        return f"{action}: {because} ({self.outlook.model})."


def format_rate(rps: float) -> str:
    return f"{rps:,.0f}" if rps >= 100 else f"{round(rps, 4):.3g}"
