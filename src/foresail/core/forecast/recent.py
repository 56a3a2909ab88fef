"""The last day of demand in a few numbers. Unknown steps are left out of each, not zeroed."""

from dataclasses import dataclass

import numpy as np

from foresail.core.series import DAY_S, Floats, Ints, Series, take

WINDOW = 12
# For this many steps the last known rate stands in for an unknown one; then nothing is forecast.
STAND_IN = 60
# In a history shorter than this, one jump would pass for the typical move.
FEW = 10


@dataclass(frozen=True)
class Recent:
    """A row for each forecast, and a column for each span: the shortest first, a day last."""

    window: Floats  # the latest rates, oldest first
    levels: Floats  # mean rates
    moves: Floats  # mean changes from step to step, a rise counting three times a fall
    jumps: Floats  # the same for rises alone, squared so that rare large ones show
    tops: Floats  # highest rates
    busy: Floats  # the level while there is traffic, which idle time does not lower


def summarise(history: Series, rows: Ints) -> Recent:
    """Describe each of the ascending `rows` from the steps before it."""
    day = min(max(DAY_S // history.step_s, 240), 1440)
    first = rows[0] - day - STAND_IN
    rates, ends = take(history.mean, np.arange(first, rows[-1] + 1)), (rows - first)[:, None]
    known = np.isfinite(rates)

    steps = np.arange(len(rates))
    source = np.maximum.accumulate(steps * known)
    wanted = ends + np.arange(-WINDOW, 0)
    window = np.where(wanted - source[wanted] <= STAND_IN, rates[source[wanted]], np.nan)
    last = window[:, -1:]

    def means(values: Floats, spans: list[int], otherwise: Floats, least: int = 1) -> Floats:
        """`otherwise` makes up the number where fewer than `least` values are known."""
        counted = np.isfinite(values)
        totals, counts = np.where(counted, values, 0).cumsum(), counted.cumsum()
        newest, oldest = ends - 1, ends - 1 - spans
        count = counts[newest] - counts[oldest]
        short = np.maximum(np.minimum(spans, least) - count, 0)
        total = totals[newest] - totals[oldest] + np.where(short, short * otherwise, 0)
        mean: Floats = total / (count + short)
        return mean

    change = np.concatenate([[np.nan], rates[1:] - rates[:-1]])
    rise, squares = np.maximum(change, 0), rates * rates
    # Given start, end, start, end and so on, every second result of `reduceat` is a span's.
    edges = np.repeat(ends, 8, axis=1) - [10, 0, 60, 0, 240, 0, day, 0]
    return Recent(
        window=np.where(np.isnan(window), last, window),
        levels=means(rates, [2, 4, 10, 30, 120, day], last),
        moves=means(np.abs(change) / 2 + rise, [5, 20, 90, day], 0.1 * last, FEW),
        jumps=np.sqrt(means(2 * rise * rise, [60, day], (0.1 * last) ** 2, FEW)),
        tops=np.fmax(np.fmax.reduceat(rates, edges.ravel())[::2].reshape(-1, 4), last),
        busy=means(squares * rates, [day], last**3) / (means(squares, [day], last**2) + 1e-18),
    )
