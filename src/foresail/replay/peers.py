"""What other ways of scaling achieve on the same span."""

import math

from foresail.core.policies.hpa import Hpa
from foresail.replay.run import Span, blind_outlooks, decide
from foresail.replay.score import Outcome

TARGETS = (0.03, 1.0)
BISECTIONS = 11  # to within 0.2% of the target


def hpa(span: Span, target: float) -> Outcome:
    return span.judge(decide(span, Hpa(target), blind_outlooks(span)))


def best_hpa(span: Span, allowed: float) -> tuple[float, Outcome] | None:
    """The highest utilisation target whose overload is within `allowed`, found with hindsight."""
    (low, high), best = TARGETS, None
    for _ in range(BISECTIONS):
        target = math.sqrt(low * high)
        outcome = hpa(span, target)
        if outcome.overload <= allowed:
            low, best = target, (target, outcome)
        else:
            high = target
    return best
