import keras
import numpy as np
from keras import ops

from foresail.core.forecast import Model
from foresail.core.forecast.features import HORIZONS, QUANTILES, features
from foresail.pipeline import Say
from foresail.pipeline.train.candidate import Candidate, future_peaks
from foresail.pipeline.train.split import Split


def train_lstms(split: Split, zone: str, seed: int, say: Say) -> list[Candidate]:
    def examples(history, rows):
        seen = features(history, rows, zone)
        return [seen.window[..., None], seen.context], seen.encode(future_peaks(history, rows))

    def loss(truth, guess):
        known = ~ops.isnan(truth)
        error = ops.where(known, truth, 0)[..., None] - guess
        return ops.mean(
            ops.maximum(QUANTILES * error, (QUANTILES - 1) * error)
            * ops.cast(known, "float32")[..., None]
        )

    x, y = examples(*split.for_fitting)
    out = []
    for units in (8, 16):
        keras.utils.set_random_seed(seed)
        inputs = [keras.Input(each.shape[1:]) for each in x]
        mixed = keras.layers.Concatenate()([keras.layers.LSTM(units)(inputs[0]), inputs[1]])
        mixed = keras.layers.Dense(32, activation="relu")(mixed)
        flat = keras.layers.Dense(len(HORIZONS) * len(QUANTILES))(mixed)
        net = keras.Model(inputs, keras.layers.Reshape((len(HORIZONS), -1))(flat))
        net.compile(keras.optimizers.Adam(3e-3), loss)
        log = net.fit(
            x,
            y,
            batch_size=256,
            epochs=4,
            verbose=0,
            validation_data=examples(*split.for_validation),
        ).history
        names = ("kernel", "recurrent", "bias", "w1", "b1", "w2", "b2")
        arrays = {
            name: w.astype(np.float64) for name, w in zip(names, net.get_weights(), strict=True)
        }
        out.append(
            Candidate(
                f"lstm-{units}", Model("lstm", arrays), {"units": units}, log, log["val_loss"][-1]
            )
        )
    return sorted(out, key=lambda each: each.validation_loss)
