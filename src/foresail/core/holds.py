"""Floors under the count that outlast what caused them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from foresail.core.decision import Change, Observation, Outlook
from foresail.core.reasons import Reason
from foresail.core.settings import Settings

# How long each lasts, in steps. Of two at the same count, the earlier gives the reason.
STEPS = {
    Reason.COUNT_RESET: 1,
    Reason.MANUAL_MINIMUM: 60,
    Reason.CPU_SATURATED: 5,
    Reason.RECENT_DEPLOY: 10,
    Reason.COLLAPSE: 30,
    # The forecast learns of a surge only when its step ends; until then it would undo the answer.
    Reason.RECENT_SURGE: 1,
}
# These add replicas. The others only keep those that there are.
ADDING = frozenset({Reason.COUNT_RESET, Reason.MANUAL_MINIMUM, Reason.CPU_SATURATED})

# Standard deviations of a Poisson count. At 4, chance passes for a surge about once a day.
BEYOND_CHANCE = 4.0
COLLAPSED = 0.4  # of the usual low
FADING_STEPS = 20
SATURATED, RELIEVED = 0.9, 0.75
# A replica that spins stays saturated however many share the load, so demand bounds the answer.
CPU_REACH = 4


class Hold(NamedTuple):
    replicas: int
    until_s: float


Holds = Mapping[Reason, Hold]


def floor(holds: Holds, settings: Settings, replicas: int, now_s: float) -> tuple[int, Reason]:
    """The highest of them now."""
    highest, why = 0, Reason.STEADY
    for reason in STEPS:
        if hold := holds.get(reason):
            count = hold.replicas
            if reason == Reason.COLLAPSE:
                left = (hold.until_s - now_s) / (FADING_STEPS * settings.step_s)
                count = math.ceil(count * min(left, 1))
            if reason not in ADDING:
                count = min(count, replicas)
            if count > highest:
                highest, why = count, reason
    return highest, why


class Holder:
    """Works out one tick's holds from the last one's."""

    def __init__(self, before: Holds, settings: Settings, seen: Observation, now_s: float) -> None:
        self._before, self._settings, self._seen, self._now_s = before, settings, seen, now_s
        self.holds = {reason: hold for reason, hold in before.items() if hold.until_s > now_s}

    def _hold(self, reason: Reason, replicas: int, extra_s: float = 0) -> None:
        if reason not in self.holds or replicas >= self.holds[reason].replicas:
            until_s = self._now_s + STEPS[reason] * self._settings.step_s + extra_s
            self.holds[reason] = Hold(replicas, until_s)

    def surge(self, needed: int) -> None:
        self._hold(Reason.RECENT_SURGE, needed)

    def deploy(self) -> None:
        self._hold(Reason.RECENT_DEPLOY, self._settings.max_replicas)

    def change(self, change: Change, outlook: Outlook) -> None:
        # Whoever raised the count may lower it again. A deploy that changes nothing else looks the
        # same, but leaves a count that no person would choose: the minimum, or too few.
        sensible = change.after >= max(self._settings.min_replicas + 1, outlook.scale_out_to)
        lowered = Reason.MANUAL_MINIMUM in self.holds and (sensible or change.after == 0)
        if change.deployed:
            self.deploy()
        elif change.after > change.before or lowered:
            self.holds.pop(Reason.MANUAL_MINIMUM, None)
            self._hold(Reason.MANUAL_MINIMUM, change.after)
            return
        if 0 < change.after < change.before:
            self._hold(Reason.COUNT_RESET, change.before)

    def collapse(self, outlook: Outlook) -> None:
        hold, fading_s = self.holds.get(Reason.COLLAPSE), FADING_STEPS * self._settings.step_s
        if hold and hold.until_s - self._now_s > fading_s:
            return  # the same one, which the usual low has yet to take in
        seen, limit_rps = self._seen, COLLAPSED * outlook.low_rps
        # The short window sees it before the step ends, when the forecast would begin to scale in.
        windows = (outlook.last_rps, self._settings.step_s), (seen.recent_rps, seen.recent_s)
        for rps, seconds in windows:
            if seen.complete and rps < limit_rps:
                expected = outlook.low_rps * seconds
                if rps * seconds < expected - BEYOND_CHANCE * math.sqrt(expected):
                    self._hold(Reason.COLLAPSE, seen.replicas)

    def cpu(self, demand_rps: float, proposed: int) -> None:
        """Begins with saturation, and lasts while CPU asks for more than demand does."""
        seen, strained = self._seen, Reason.CPU_SATURATED in self._before
        if math.isfinite(demand_rps) and seen.cpu >= (0 if strained else SATURATED):
            # From the ready replicas, so that those still starting are not ordered again.
            wanted = math.ceil(seen.cpu * seen.cpu_replicas / RELIEVED)
            wanted = min(wanted, self._settings.replicas_for(CPU_REACH * demand_rps))
            if seen.cpu < SATURATED:
                wanted = min(wanted, seen.replicas)
            if wanted > proposed:
                self._hold(Reason.CPU_SATURATED, wanted, self._settings.startup_s)
