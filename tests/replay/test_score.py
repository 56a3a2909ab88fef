import numpy as np
import pytest

from foresail.core.series import Series
from foresail.replay import peers
from foresail.replay.run import Span
from foresail.replay.score import judge
from support import MONDAY, daily, settings


def test_a_replica_is_billed_at_once_and_serves_after_its_start_up():
    outcome = judge(settings(startup_s=120), np.array([1, 3, 3, 3, 2]), np.full(5, 20.0))
    assert outcome.ready.tolist() == [1, 1, 1, 3, 2]
    assert (outcome.bill, outcome.overload, outcome.starts) == pytest.approx((12 / 60, 0.3, 2))


def test_a_start_up_shorter_than_a_step_serves_the_rest_of_it():
    outcome = judge(settings(startup_s=45), np.array([1, 2]), np.array([10.0, 20.0]))
    assert outcome.overloaded.tolist() == [0, 450]


def test_unknown_steps_cost_replicas_and_count_no_requests():
    outcome = judge(settings(), np.array([6, 6]), np.array([np.nan, np.nan]))
    assert (outcome.bill, outcome.overload) == pytest.approx((0.2, 0))


def test_the_best_hpa_target_is_the_last_that_holds():
    span = Span(settings(max_replicas=1000, replica_rps=1), daily(2), MONDAY + 86400)
    target, outcome = peers.best_hpa(span, 0.001)
    assert outcome.overload <= 0.001 < peers.hpa(span, target * 1.15).overload


def test_no_hpa_target_holds_after_a_long_silence():
    span = Span(settings(), Series.of(0, 60, [0] * 20 + [500]), 60)
    assert peers.best_hpa(span, 0.001) is None
