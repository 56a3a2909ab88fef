"""The once-a-tick half of the loop: a policy proposes, and the same limits decide."""

import math
from dataclasses import dataclass

from foresail.core.decision import Advice, Decision, Observation, Outlook, Reason
from foresail.core.policies import Policy
from foresail.core.settings import Settings

# Standard deviations of a Poisson count. At 4, chance passes for a surge about once a day.
BEYOND_CHANCE = 4.0


@dataclass(frozen=True, slots=True)
class State:
    """What one tick hands to the next."""

    advice: Advice = ()
    surge_replicas: int = 0
    surge_until_s: float = -math.inf


def plan(
    policy: Policy,
    settings: Settings,
    state: State,
    outlook: Outlook,
    seen: Observation,
    now_s: float,
) -> tuple[Decision, State]:
    """Decide one tick. Each rule below overrides those above it."""
    advice, surge, surge_until_s = state.advice, state.surge_replicas, state.surge_until_s

    if seen.rolling_out:
        count, reason = seen.replicas, Reason.ROLLOUT
    elif not seen.complete or not math.isfinite(outlook.last_rps):
        count, reason = seen.replicas, Reason.UNKNOWN_DEMAND
    else:
        count, reason, advice = policy.propose(settings, advice, outlook, seen.replicas, now_s)

    if now_s >= surge_until_s:
        surge = 0
    if min(surge, seen.replicas) > count:
        count, reason = min(surge, seen.replicas), Reason.RECENT_SURGE

    surging = _surging(outlook.last_rps, seen)
    demand = seen.recent_rps if surging else outlook.last_rps
    needed = settings.replicas_for(demand) if math.isfinite(demand) else 0
    if needed > count:
        count, reason = needed, Reason.DEMAND_NOW
    if surging and needed >= surge:
        # The forecast learns of a surge only when its step ends; until then it would undo this.
        surge, surge_until_s = needed, now_s + settings.step_s

    wanted = count
    if count < settings.min_replicas:
        count, reason = settings.min_replicas, Reason.AT_MIN
    if count > settings.max_replicas:
        count, reason = settings.max_replicas, Reason.AT_MAX
    if seen.replicas == 0:
        count, reason = 0, Reason.PAUSED

    decision = Decision(now_s, seen.replicas, count, wanted, reason, demand, outlook)
    return decision, State(advice, surge, surge_until_s)


def _surging(last_rps: float, seen: Observation) -> bool:
    """Whether the short window says more about demand than the last step's mean does."""
    if not math.isfinite(seen.recent_rps):
        return False
    if not math.isfinite(last_rps):
        return True
    expected = last_rps * seen.recent_s
    return seen.recent_rps * seen.recent_s > expected + BEYOND_CHANCE * math.sqrt(expected + 1)
