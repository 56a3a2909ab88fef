from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from foresail.core.forecast import NO_MODEL, Model
from foresail.core.forecast.features import HORIZONS
from foresail.core.series import Floats, Ints, Series


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    model: Model
    parameters: Mapping[str, object] = field(default_factory=dict)
    curves: Mapping[str, Sequence[float]] = field(default_factory=dict)
    validation_loss: float | None = None


REACTIVE = Candidate("none", NO_MODEL)


def future_peaks(history: Series, rows: Ints) -> Floats:
    """The highest step within each horizon; unknown from the first unknown step on."""
    padded = np.append(history.mean, np.full(HORIZONS[-1], np.nan))
    ahead = padded[rows[:, None] + np.arange(HORIZONS[-1])]
    return np.maximum.accumulate(ahead, axis=1)[:, HORIZONS - 1]
