"""What other ways of scaling achieve on the same span, within the same limits."""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foresail.core.decision import Outlook
from foresail.core.policies.hpa import Hpa
from foresail.replay.run import Span, decide
from foresail.replay.score import Outcome, judge

TARGETS = (0.03, 1.0)
BISECTIONS = 11  # to within 0.2% of the target


def hpa_search(span: Span, outlooks: Sequence[Outlook], allowed: float) -> dict[float, Outcome]:
    """The stock target, and those tried on the way to the highest within `allowed`."""
    (low, high), target, tried = TARGETS, Hpa.target, {}
    for _ in range(BISECTIONS):
        tried[target] = span.judge(decide(span, Hpa(target), outlooks))
        low, high = (target, high) if tried[target].overload <= allowed else (low, target)
        target = math.sqrt(low * high)
    return tried


def fixed(span: Span, allowed: float) -> Outcome:
    """The lowest constant count within `allowed`, or else the maximum."""

    def outcome(count: int) -> Outcome:
        return judge(span.settings, np.full(len(span.load_rps), count), span.load_rps)

    counts = range(span.settings.min_replicas, span.settings.max_replicas)
    return outcome(
        counts.start + bisect_left(counts, True, key=lambda n: outcome(n).overload <= allowed)
    )


def foresight(span: Span) -> Outcome:
    """Every replica ordered exactly one start-up before it is needed."""
    settings = span.settings
    need = np.ceil(np.nan_to_num(span.load_rps) / settings.replica_rps - 1e-9)
    ahead = sliding_window_view(np.pad(need, (0, settings.horizon - 1)), settings.horizon)
    ordered = ahead.max(axis=1).clip(settings.min_replicas, settings.max_replicas)
    return judge(settings, ordered.astype(np.int64), span.load_rps)
