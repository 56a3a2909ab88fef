"""Stretches of overload."""

from dataclasses import dataclass

import numpy as np

from foresail.replay.run import Span
from foresail.replay.score import Outcome

# Overloaded steps this close together are one incident.
NEAR_STEPS = 5


@dataclass(frozen=True)
class Incident:
    start_s: int
    end_s: int
    requests: float
    demand_rps: float  # these two at the worst step
    capacity_rps: float
    at_max: bool


def incidents(span: Span, outcome: Outcome) -> list[Incident]:
    """The worst first."""
    rows = np.flatnonzero(outcome.overloaded > 1e-6)
    found, traffic, settings = [], span.traffic, span.settings
    for part in np.split(rows, np.flatnonzero(np.diff(rows) > NEAR_STEPS) + 1) if len(rows) else []:
        worst = part[outcome.overloaded[part].argmax()]
        incident = Incident(
            start_s=traffic.time_of(int(part[0])),
            end_s=traffic.time_of(int(part[-1]) + 1),
            requests=float(outcome.overloaded[part].sum()),
            demand_rps=float(span.load_rps[worst]),
            capacity_rps=float(outcome.ready[worst] * settings.replica_rps),
            at_max=bool(outcome.ready[worst] == settings.max_replicas),
        )
        found.append(incident)
    return sorted(found, key=lambda incident: -incident.requests)
