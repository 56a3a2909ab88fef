"""How far apart a file's rows are."""

import pandas as pd

from foresail.core.series import DAY_S
from foresail.errors import ForesailError
from foresail.times import iso

MAX_SPAN_S = 5 * 366 * DAY_S
# This many equal gaps in a row are a coarser export, not missing rows.
COARSER_RUN = 12
USUAL_INTERVALS_S = (5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600)
JITTER_SHARE = 0.05


def refuse_long_span(times: "pd.Series[int]") -> None:
    if times.max() - times.min() > MAX_SPAN_S:
        times = times.sort_values()
        after = int(times.diff().argmax())
        # The stray is on the side of the leap that has fewer rows.
        stray = times.index[after - 1 if after <= len(times) / 2 else after]
        raise ForesailError(
            f"The times span over five years, with a leap from {iso(times.iloc[after - 1])} to "
            f"{iso(times.iloc[after])} at {str(times.index.name).lower()} {stray}. "
            "Remove stray times, or split the file."
        )


def gaps_of(times: "pd.Series[int]") -> "pd.Series[int]":
    return times.diff().dropna().astype("int64")


def interval_of(times: "pd.Series[int]") -> int | None:
    """The commonest gap."""
    return int(gaps_of(times).mode().min()) if len(times) > 1 else None


def uneven(times: "pd.Series[int]", interval_s: int) -> "pd.Series[bool]":
    """Which rows follow a gap that missing rows do not explain."""
    gaps = gaps_of(times)
    run = gaps.groupby(gaps.ne(gaps.shift()).cumsum()).transform("size")
    return (gaps % interval_s != 0) | ((gaps > interval_s) & (run >= COARSER_RUN))


def steadied(times: "pd.Series[int]") -> "pd.Series[int]":
    """The times that a timer aimed at, if these only jitter around them. Else the same times."""
    if not (interval_s := interval_of(times)) or not uneven(times, interval_s).any():
        return times
    median_s = gaps_of(times).median()
    interval_s = min(USUAL_INTERVALS_S, key=lambda usual_s: abs(usual_s - median_s))
    for phase_s in (0, times.iloc[0]):
        aimed = ((times - phase_s) / interval_s).round().astype("int64") * interval_s + phase_s
        if aimed.is_unique and (aimed - times).abs().max() <= max(1, JITTER_SHARE * interval_s):
            return aimed
    return times
