"""What a model sees. Training and serving both get it from `Features`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foresail.core.forecast import seasonal
from foresail.core.forecast.grid import HORIZONS
from foresail.core.forecast.recent import summarise
from foresail.core.series import Floats, Ints, Series

BATCH = 128
CONTEXT_HORIZONS = [0, 3, 5]


class Inputs(NamedTuple):
    """An LSTM's inputs. None has a unit, so a level never seen in training still works."""

    window: Floats  # (rows, steps, 2): each step's distance from the last, and its change
    context: Floats  # (rows, n)
    rises: Floats  # (rows, horizons, n): candidates for the rise, for the network to mix


class Features:
    """A model forecasts the rise above `last`, in units of `scale`: a typical move."""

    def __init__(self, history: Series, rows: Ints, zone: str) -> None:
        self._history, self._rows = history, rows
        self.recent = recent = summarise(history, rows)
        self.daily = seasonal.daily(history, rows, zone)
        self.last: Floats = recent.window[:, -1:]
        # The share of the level keeps perfectly steady traffic from having no scale at all.
        steady = 0.002 * recent.levels[:, -1:] + 1e-9
        self.scale: Floats = recent.moves @ np.array([[0], [0.4], [0.4], [0.2]]) + steady

    def inputs(self) -> Inputs:
        recent, last, scale = self.recent, self.last, self.scale
        usual = recent.levels[:, -1:]
        # The day's typical move, grown or shrunk with the present level.
        relative = (recent.levels[:, 3:4] + 0.25 * usual) / (1.25 * usual + 1e-9)
        moves = [recent.moves[:, [0, 2, 3]], recent.moves[:, -1:] * relative, recent.jumps]
        sizes = np.concatenate([scale, *moves, 0.03 * last], axis=1) / scale
        marks = [recent.levels[:, :-1], recent.window[:, -2:-1], recent.tops, recent.busy]
        gaps = (np.concatenate(marks, axis=1) - last) / scale
        hourly = seasonal.hourly(self._history, self._rows)
        seasons = np.concatenate([self.daily, hourly], axis=2) / scale[..., None]

        window = np.zeros((*recent.window.shape, 2))
        window[..., 0] = (recent.window - last) / scale
        window[:, 1:, 1] = window[:, 1:, 0] - window[:, :-1, 0]
        context = [
            np.log(sizes[:, 1:] + 0.05),
            gaps,
            (usual - last) / scale / 4,
            seasons[:, CONTEXT_HORIZONS].reshape(len(last), -1),
        ]
        plain = np.concatenate([sizes, gaps], axis=1)[:, None].repeat(len(HORIZONS), axis=1)
        # arcsinh is linear for usual values and tames a 20-fold surge.
        return Inputs(
            window=np.arcsinh(window),
            context=np.arcsinh(np.concatenate(context, axis=1)),
            rises=np.concatenate([plain, seasons], axis=2),
        )


def in_batches(history: Series, rows: Ints, zone: str) -> Iterator[Features]:
    """Seasonal context takes 12 kB a row while it is gathered."""
    for start in range(0, len(rows), BATCH):
        yield Features(history, rows[start : start + BATCH], zone)
