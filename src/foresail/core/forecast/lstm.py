"""The LSTM's forward pass.

The network does not output the rise itself. It turns each candidate rise (a typical move, the gap
to a recent top, what followed yesterday) up or down, and the forecast is their weighted sum. So
traffic twice as high as any in training gets a forecast twice as high.
"""

from collections.abc import Mapping

import numpy as np

from foresail.core.forecast.features import Features
from foresail.core.forecast.grid import TAILS
from foresail.core.forecast.layers import lstm_layer
from foresail.core.series import Floats


def rises(arrays: Mapping[str, Floats], seen: Features) -> Floats:
    window, context, candidates = seen.inputs()
    state = lstm_layer(window, arrays["kernel"], arrays["recurrent"], arrays["bias"])

    def dense(name: str, inputs: Floats) -> Floats:
        return inputs @ arrays[name] + arrays[f"{name}_bias"]

    hidden = np.tanh(dense("hidden", np.concatenate([state, context], axis=1)))
    volume = 1 + np.tanh(dense("volume", hidden) / 2).reshape(len(hidden), len(TAILS), -1)
    offset = dense("offset", hidden).reshape(len(hidden), -1, len(TAILS))
    mixed: Floats = np.einsum("rhc,rtc,htc->rht", candidates, volume, arrays["mix"])
    return mixed + offset
