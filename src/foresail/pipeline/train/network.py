"""The LSTM in Keras. core/forecast/lstm.py repeats its forward pass in NumPy."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from foresail.core.forecast.grid import CAUTIONS, HORIZONS, PRIOR, TAILS
from foresail.core.series import Floats
from foresail.pipeline.train.examples import Singles

HIDDEN, DROPOUT = 32, 0.2

# Evens out the loss across tails and horizons. The next step's median is shown, so it gets more.
EMPHASIS = 1 / np.sqrt(TAILS * (1 - TAILS) * HORIZONS[:, None])
EMPHASIS[0, 0] *= 3
EMPHASIS *= 10 / EMPHASIS.sum()


class Network(keras.Model):  # type: ignore[misc]
    def __init__(self, units: int, sample_rises: Singles) -> None:
        super().__init__()
        horizons, tails, candidates = len(HORIZONS), len(TAILS), sample_rises.shape[2]
        self._shape = horizons, tails, candidates
        self.lstm = layers.LSTM(units, unroll=True)
        self.dropout = layers.Dropout(DROPOUT)
        self.hidden = layers.Dense(HIDDEN, "tanh")
        self.volume = layers.Dense(tails * candidates, "sigmoid", kernel_initializer="zeros")
        self.offset = layers.Dense(horizons * tails, kernel_initializer="zeros")
        self.mix = self.add_weight(shape=self._shape, initializer="zeros")
        # Untrained, it forecasts the prior, since the first candidate is one typical move.
        self._start = np.zeros(self._shape, np.float32)
        self._start[..., 0] = PRIOR
        # One unit of `mix` moves every quantile by a like share, whatever a candidate's size.
        size = np.sqrt(np.square(sample_rises, dtype=float).mean(axis=0)).clip(min=1)
        reach = 0.3 * CAUTIONS * HORIZONS[:, None] ** 0.25
        self._stride = (reach[..., None] / size[:, None]).astype(np.float32)

    def call(self, inputs: Any, training: bool = False) -> Any:
        window, context, rises = inputs
        both = ops.concatenate([self.lstm(window), self.dropout(context, training=training)], 1)
        hidden = self.dropout(self.hidden(both), training=training)
        volume = 2 * ops.reshape(self.volume(hidden), (-1, 1, *self._shape[1:]))
        mixed = ops.sum(rises[:, :, None] * (volume * (self.mix * self._stride + self._start)), -1)
        return mixed + ops.reshape(self.offset(hidden), (-1, *self._shape[:2]))

    def arrays(self) -> dict[str, Floats]:
        arrays = dict(zip(("kernel", "recurrent", "bias"), self.lstm.get_weights(), strict=True))
        for name in ("hidden", "volume", "offset"):
            arrays[name], arrays[f"{name}_bias"] = getattr(self, name).get_weights()
        arrays["mix"] = self.mix.numpy() * self._stride + self._start
        return {name: array.astype(float) for name, array in arrays.items()}


def pinball(truth: Any, quantiles: Any) -> Any:
    """The quantile loss. An unknown truth teaches nothing."""
    tails = TAILS.astype(np.float32)
    error = ops.where(ops.isnan(truth), 0.0, truth - quantiles)
    losses = ops.maximum(error * (1 - tails), -error * tails)
    return ops.mean(ops.sum(losses * EMPHASIS.astype(np.float32), axis=(1, 2)))
