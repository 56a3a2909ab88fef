"""Trains the LSTM candidates with TensorFlow."""

from dataclasses import asdict, dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from foresail.core.forecast import Model
from foresail.pipeline import Say
from foresail.pipeline.train.candidate import Candidate
from foresail.pipeline.train.examples import Examples, examples
from foresail.pipeline.train.network import Network, pinball
from foresail.pipeline.train.split import Split

# Played faster, history has steeper ramps and less noise, as a busier future will.
SPEEDS = {1: 0.8, 3: 0.1, 6: 0.1}
VALIDATION_ROWS = 4096


@dataclass(frozen=True)
class Recipe:
    """A fixed number of updates, so that they take as long on a year as on a week."""

    units: int
    weight_decay: float
    trial_epochs: int = 3
    epochs: int = 10
    updates_an_epoch: int = 150
    batch: int = 256
    learning_rate: float = 0.02


RECIPES = (Recipe(units=16, weight_decay=0.3), Recipe(units=24, weight_decay=0.6))


def train_lstms(split: Split, zone: str, seed: int, say: Say) -> list[Candidate]:
    """Each recipe gets a trial. The best on validation comes first, and alone trains to the end."""
    history = split.before_gate
    everything = examples(history, history.start_s, zone, SPEEDS)
    fitting = everything.before(split.validation_s)
    validation = examples(history, split.validation_s, zone, {1: 1})
    trials = []
    for recipe in RECIPES:
        trials.append(trial := Training(recipe, fitting, seed))
        trial.fit(fitting, recipe.trial_epochs, validation)
        say(f"  {trial.name}: validation loss {trial.curves['val_loss'][-1]:.3f}")
    trials.sort(key=lambda trial: trial.curves["val_loss"][-1])
    # Once it has chosen, the validation span is the most recent data there is to learn from.
    best = trials[0]
    best.fit(everything, best.recipe.epochs - best.recipe.trial_epochs)
    return [trial.candidate() for trial in trials]


class Training:
    def __init__(self, recipe: Recipe, data: Examples, seed: int) -> None:
        keras.utils.set_random_seed(seed)
        self.recipe, self.name, self._seed = recipe, f"lstm-{recipe.units}", seed
        self.curves: dict[str, list[float]] = {"loss": [], "val_loss": []}
        self.network = Network(recipe.units, data.rises[data.draw((5000,), seed)])
        updates = recipe.epochs * recipe.updates_an_epoch
        self._optimizer = keras.optimizers.AdamW(
            keras.optimizers.schedules.CosineDecay(recipe.learning_rate, updates),
            weight_decay=recipe.weight_decay,
            global_clipnorm=1.0,
        )
        self.network(data.at(np.arange(1))[0])  # creates the weights
        self._optimizer.build(self.network.trainable_variables)
        # Keras's own `fit` would trace the network anew at each call, which takes seconds.
        self._update = tf.function(self._descend, autograph=False)

    def _descend(self, inputs: Any, truth: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = pinball(truth, self.network(inputs, training=True))
        self._optimizer.apply(tape.gradient(loss, self.network.trainable_variables))
        return loss

    def fit(self, data: Examples, epochs: int, validation: Examples | None = None) -> None:
        shape = (epochs, self.recipe.updates_an_epoch, self.recipe.batch)
        for batches in data.draw(shape, self._seed + len(self.curves["loss"])):
            losses = [self._update(*data.at(rows)) for rows in batches]
            self.curves["loss"].append(float(np.mean(losses)))
            if validation:
                inputs, truth = validation.at(validation.draw((VALIDATION_ROWS,), 0))
                self.curves["val_loss"].append(float(pinball(truth, self.network(inputs))))

    def candidate(self) -> Candidate:
        model = Model("lstm", self.network.arrays())
        return Candidate(self.name, model, asdict(self.recipe), self.curves)
