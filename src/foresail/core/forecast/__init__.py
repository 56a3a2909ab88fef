"""One forecast for every kind of model, bounded here and nowhere else."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from foresail.core.forecast import arima, lstm, paper, reactive
from foresail.core.forecast.features import HORIZONS, features
from foresail.core.series import Floats, Ints, Series

Kind = Literal[
    "lstm", "arima", "none", "paper-lstm", "paper-direct", "paper-recursive", "paper-ann"
]
Choice = Literal["auto", Kind]
PREDICT = {"lstm": lstm.predict, "arima": arima.predict, "none": reactive.predict}
PAPER = {
    "paper-lstm": paper.single,
    "paper-ann": paper.single,
    "paper-direct": paper.direct,
    "paper-recursive": paper.recursive,
}
BATCH = 4096


@dataclass(frozen=True, eq=False)
class Model:
    kind: Kind
    arrays: Mapping[str, Floats] = field(default_factory=dict)


NO_MODEL = Model("none")


@dataclass(frozen=True)
class Forecast:
    median: Floats  # of the step itself
    ahead: Floats
    peaks: Floats  # quantiles of the highest step mean within the horizon


def forecast(model: Model, history: Series, rows: Ints, horizon: int, zone: str) -> Forecast:
    """Forecast each of `rows` from the steps before it."""
    medians, aheads, peaks = [], [], []
    for start in range(0, len(rows), BATCH):
        seen = features(history, rows[start : start + BATCH], zone)
        ratios = np.clip(PREDICT.get(model.kind, reactive.predict)(model.arrays, seen), -3, 3)
        medians.append(seen.decode(ratios[:, 0, :1])[:, 0])
        peaks.append(seen.decode(np.sort(ratios[:, np.searchsorted(HORIZONS, horizon)])))
        aheads.append(peaks[-1][:, 0])
        if model.kind in PAPER:
            medians[-1], aheads[-1] = PAPER[model.kind](
                model.arrays, seen.decode(seen.window), horizon
            )
    return Forecast(
        np.concatenate(medians).clip(min=0),
        np.concatenate(aheads).clip(min=0),
        np.concatenate(peaks).clip(min=0),
    )
