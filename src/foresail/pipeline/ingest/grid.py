"""Lays validated counts on a service's steps."""

import numpy as np
import pandas as pd

from foresail.core.series import DAY_S, MIN_SEEN, PEAK_WINDOW_S
from foresail.errors import ForesailError
from foresail.times import iso, length

MAX_SPAN_S = 5 * 366 * DAY_S
DEFAULT_STEP_S = 60
# This many equal gaps in a row are a coarser export, not missing rows.
COARSER_RUN = 12


def to_steps(counts: pd.DataFrame, step_s: int | None) -> tuple[pd.DataFrame, int]:
    """History rows and their step: the one given, else a minute or the file's own if longer."""
    times = counts["time_s"].drop_duplicates().sort_values()
    interval_s = _interval(times) or step_s or DEFAULT_STEP_S
    counts = counts[counts["counted"]].drop_duplicates("time_s")
    step_s = step_s or max(interval_s, DEFAULT_STEP_S)
    if step_s % interval_s:
        raise ForesailError(
            f"The rows are {length(interval_s)} apart, which does not divide the step of "
            f"{length(step_s)}. Export them at that step, or change the step."
        )
    rates = counts["value"].set_axis(counts["time_s"]) / interval_s
    steps = rates.groupby(rates.index // step_s * step_s)
    rows = pd.DataFrame({"mean_rps": steps.mean(), "seen": steps.size() * interval_s / step_s})
    rows["peak_rps"] = np.nan
    if PEAK_WINDOW_S % interval_s == 0 and step_s % PEAK_WINDOW_S == 0:
        windows = rates.groupby(rates.index // PEAK_WINDOW_S * PEAK_WINDOW_S).mean()
        rows["peak_rps"] = windows.groupby(windows.index // step_s * step_s).max()
    if (rows := rows[rows["seen"] >= MIN_SEEN]).empty:
        raise ForesailError(f"The rows cover less than half of any step of {length(step_s)}.")
    return rows.assign(source="file"), step_s


def _interval(times: "pd.Series[int]") -> int | None:
    """The seconds that each row counts."""
    gaps = times.diff().dropna().astype("int64")
    if gaps.empty:
        return None
    if gaps.sum() > MAX_SPAN_S:
        line = gaps.index[int(gaps.argmax())]
        raise ForesailError(
            f"The rows span over five years, with a leap from {iso(times[line] - gaps[line])} to "
            f"{iso(times[line])} at line {line}. Remove stray times, or split the file."
        )
    interval_s = int(gaps.mode().min())
    run = gaps.groupby(gaps.ne(gaps.shift()).cumsum()).transform("size")
    uneven = (gaps % interval_s != 0) | ((gaps > interval_s) & (run >= COARSER_RUN))
    if uneven.any():
        line = gaps.index[uneven][0]
        raise ForesailError(
            f"Line {line} comes {length(gaps[line])} after the row before it, but most rows are "
            f"{length(interval_s)} apart, so what it counts is unclear. Use one interval a file."
        )
    return interval_s
