from collections.abc import Mapping

import numpy as np

from foresail.core.forecast.features import HORIZONS, QUANTILES, Features
from foresail.core.series import Floats


def predict(arrays: Mapping[str, Floats], seen: Features) -> Floats:
    units = len(arrays["recurrent"])
    hidden = cell = np.zeros((len(seen.window), units))
    for value in seen.window.T:
        gates = value[:, None] * arrays["kernel"] + hidden @ arrays["recurrent"] + arrays["bias"]
        opened = 0.5 + 0.5 * np.tanh(0.5 * gates)
        fresh = np.tanh(gates[:, 2 * units : 3 * units])
        cell = opened[:, units : 2 * units] * cell + opened[:, :units] * fresh
        hidden = opened[:, 3 * units :] * np.tanh(cell)
    mixed = np.maximum(np.hstack([hidden, seen.context]) @ arrays["w1"] + arrays["b1"], 0)
    return (mixed @ arrays["w2"] + arrays["b2"]).reshape(-1, len(HORIZONS), len(QUANTILES))
