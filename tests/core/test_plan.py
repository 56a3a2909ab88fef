import math

import pytest

from foresail.core.decision import Observation, Outlook
from foresail.core.plan import State, plan
from foresail.core.policies.foresail import Foresail
from foresail.core.policies.hpa import Hpa
from foresail.core.policies.paper import Paper
from foresail.core.reasons import Reason
from support import settings

LIMITS = settings(min_replicas=2, max_replicas=20)


def outlook(last_rps=50.0, out_to=6, in_to=8):
    return Outlook(last_rps, last_rps, last_rps, out_to * 10.0, out_to, in_to, "LSTM, version 7")


def decide(expected, seen, policy=None):
    return plan(policy or Foresail(), LIMITS, State(), expected, seen, 0)[0]


@pytest.mark.parametrize(
    ("expected", "seen", "count", "reason"),
    [
        (outlook(), Observation(5), 6, Reason.FORECAST_UP),
        (outlook(), Observation(7), 7, Reason.STEADY),
        (outlook(), Observation(12), 8, Reason.FORECAST_DOWN),
        (outlook(), Observation(12, rolling_out=True), 12, Reason.ROLLOUT),
        (outlook(), Observation(5, rolling_out=True), 5, Reason.ROLLOUT),
        (outlook(), Observation(12, complete=False), 12, Reason.UNKNOWN_DEMAND),
        (outlook(math.nan), Observation(12), 12, Reason.UNKNOWN_DEMAND),
        (outlook(math.inf), Observation(12), 12, Reason.UNKNOWN_DEMAND),
        (outlook(), Observation(3, rolling_out=True), 5, Reason.DEMAND_NOW),
        (outlook(math.nan), Observation(3, 95, 10, complete=False), 10, Reason.DEMAND_NOW),
        (outlook(150), Observation(7), 15, Reason.DEMAND_NOW),
        (outlook(0, 0, 0), Observation(7), 2, Reason.AT_MIN),
        (outlook(math.nan), Observation(1), 2, Reason.AT_MIN),
        (outlook(900), Observation(7), 20, Reason.AT_MAX),
        (outlook(), Observation(30, rolling_out=True), 20, Reason.AT_MAX),
        (outlook(900), Observation(0), 0, Reason.PAUSED),
    ],
)
def test_precedence(expected, seen, count, reason):
    decision = decide(expected, seen)
    assert (decision.after, decision.reason) == (count, reason)
    assert "nan" not in decision.sentence


def test_a_decision_explains_itself():
    assert decide(outlook(), Observation(5)).sentence == (
        "Scaling out from 5 to 6: demand may reach 60 req/s before a later replica could be ready "
        "(LSTM, version 7)."
    )
    assert "though 90 are wanted" in decide(outlook(900), Observation(20)).sentence


def test_a_short_window_counts_only_beyond_chance():
    # 500 requests are expected in 10 s, give or take 22.
    assert decide(outlook(50, 5, 5), Observation(5, 56, 10)).after == 5
    assert decide(outlook(50, 5, 5), Observation(5, 62, 10)).after == 7


def test_replicas_for_a_surge_stay_until_the_forecast_has_seen_it():
    _, state = plan(Foresail(), LIMITS, State(), outlook(), Observation(6, 150, 10), 10)
    calm = Observation(15, 50, 10)
    soon, _ = plan(Foresail(), LIMITS, state, outlook(), calm, 30)
    later, _ = plan(Foresail(), LIMITS, state, outlook(), calm, 71)
    assert (soon.after, soon.reason, later.after) == (15, Reason.RECENT_SURGE, 8)


def test_hpa_tolerates_small_changes_and_scales_in_after_its_window():
    state, count, counts = State(), 10, []
    for minute, rps in enumerate([75, 105, 35, 35, 35, 35, 35]):
        decision, state = plan(Hpa(), LIMITS, state, outlook(rps), Observation(count), minute * 60)
        counts.append(count := decision.after)
    assert counts == [10, 15, 15, 15, 15, 15, 5]


def test_the_papers_planner_decreases_gradually_and_stalls_one_above_the_need():
    state, count, decisions = State(), 4, []
    for now_s, rps in [(0, 200), (5, 50), (10, 50), (20, 50), (30, 50), (40, 50), (50, 50)]:
        decision, state = plan(Paper(), LIMITS, state, outlook(rps), Observation(count), now_s)
        decisions.append(decision)
        count = decision.after
    assert [each.after for each in decisions] == [20, 20, 11, 8, 7, 6, 6]
    assert decisions[1].reason == Reason.COOLDOWN
