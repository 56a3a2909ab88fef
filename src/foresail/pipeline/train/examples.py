"""What there is to learn from: features, and the rises that really followed."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foresail.core.forecast.features import BATCH, Features, in_batches
from foresail.core.forecast.grid import HORIZONS
from foresail.core.series import Floats, Ints, Series
from foresail.pipeline.train.split import usable_rows

Singles = NDArray[np.float32]


class Examples(NamedTuple):
    window: Singles
    context: Singles
    rises: Singles
    truth: Singles
    # Drawing rows in proportion to their scale makes the loss one in requests, not in ratios.
    chance: Floats
    until_s: Ints  # how far each row's truth reaches

    def before(self, time_s: int) -> "Examples":
        return self._replace(chance=self.chance * (self.until_s <= time_s))

    def draw(self, shape: tuple[int, ...], seed: int) -> Ints:
        chances = self.chance / self.chance.sum()
        return np.random.default_rng(seed).choice(len(chances), shape, p=chances)

    def at(self, rows: Ints) -> tuple[tuple[Singles, ...], Singles]:
        inputs = self.window[rows], self.context[rows], self.rises[rows]
        return inputs, self.truth[rows, :, None]


def labelled(history: Series, rows: Ints, zone: str) -> Iterator[tuple[Features, Floats]]:
    """Batches with their true rises, which are unknown from the first unknown step on."""
    padded = np.append(history.mean, np.full(HORIZONS[-1], np.nan))
    for index, seen in enumerate(in_batches(history, rows, zone)):
        ahead = padded[rows[index * BATCH :][:BATCH, None] + np.arange(HORIZONS[-1])]
        peaks = np.maximum.accumulate(ahead, axis=1)[:, HORIZONS - 1]
        yield seen, (peaks - seen.last) / seen.scale


def examples(history: Series, start_s: int, zone: str, speeds: Mapping[int, float]) -> Examples:
    """From `start_s` on. `speeds` gives the share to draw from the history played that fast."""
    batches, chances, until = [], [], []
    for speed, share in speeds.items():
        faster, scales = _sped_up(history, speed), [np.empty(0)]
        rows = usable_rows(faster, start_s)
        until.append(faster.start_s + (rows + HORIZONS[-1]) * faster.step_s)
        for seen, truth in labelled(faster, rows, zone):
            batches.append([each.astype(np.float32) for each in (*seen.inputs(), truth)])
            scales.append(seen.scale[:, 0])
        scale = np.concatenate(scales)
        chances.append(share * scale / scale.sum())
    window, context, rises, truths = map(np.concatenate, zip(*batches, strict=True))
    return Examples(window, context, rises, truths, np.concatenate(chances), np.concatenate(until))


def _sped_up(history: Series, speed: int) -> Series:
    spare = len(history) % speed
    means = history.mean[spare:].reshape(-1, speed).mean(axis=1)
    return Series.of(history.time_of(spare), history.step_s * speed, means)
