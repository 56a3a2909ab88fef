"""Replays a span through the same advisor and planner that run live."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foresail.core.advisor import Advisor, peak_to_mean
from foresail.core.decision import Decision, Observation, Outlook
from foresail.core.plan import State, plan
from foresail.core.policies import POLICIES, Policy
from foresail.core.series import PEAK_WINDOW_S, Floats, Series
from foresail.core.settings import Settings
from foresail.replay.score import Outcome, judge


@dataclass(frozen=True)
class Span:
    """The part of a history to replay. What comes before it is the warm-up."""

    settings: Settings
    history: Series
    start_s: int

    @property
    def before(self) -> Series:
        return self.history.between(self.history.start_s, self.start_s)

    @property
    def traffic(self) -> Series:
        return self.history.between(self.start_s, self.history.end_s)

    @cached_property
    def load_rps(self) -> Floats:
        """What capacity has to meet: each step's mean, raised by the usual short peaks."""
        rows = np.arange(self.history.row_of(self.start_s), len(self.history))
        return self.history.mean[rows] * peak_to_mean(self.history, rows + 1)

    @property
    def resolution(self) -> str:
        if np.isfinite(self.traffic.peak).any() and self.settings.step_s > PEAK_WINDOW_S:
            return f"{self.settings.step_s} s means, raised by the usual {PEAK_WINDOW_S} s peak"
        return f"{self.settings.step_s} s means"

    @property
    def first_count(self) -> int:
        """Every contender takes over a service that is 70% busy."""
        known = self.before.trimmed().mean
        count = self.settings.replicas_for(known[-1] / 0.7) if len(known) else 0
        return min(max(count, self.settings.min_replicas), self.settings.max_replicas)

    def judge(self, decisions: Sequence[Decision]) -> Outcome:
        ordered = np.array([decision.after for decision in decisions])
        return judge(self.settings, ordered, self.load_rps)


def replay(span: Span, advisor: Advisor) -> list[Decision]:
    """Foresail's decision at the start of each step of the span."""
    outlooks = [advisor.warm_up(span.before), *advisor.advise(span.history)]
    return decide(span, POLICIES[span.settings.policy], outlooks[:-1])


def decide(span: Span, policy: Policy, outlooks: Sequence[Outlook]) -> list[Decision]:
    state, count, decisions = State(), span.first_count, []
    for now_s, outlook in zip(span.traffic.times.tolist(), outlooks, strict=True):
        decision, state = plan(policy, span.settings, state, outlook, Observation(count), now_s)
        count = decision.after
        decisions.append(decision)
    return decisions
