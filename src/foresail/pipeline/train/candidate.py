"""A fitted model, with what MLflow should show of its fitting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from foresail.core.forecast import NO_MODEL, Model


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    model: Model
    parameters: Mapping[str, object] = field(default_factory=dict)
    curves: Mapping[str, Sequence[float]] = field(default_factory=dict)


REACTIVE = Candidate("none", NO_MODEL)
