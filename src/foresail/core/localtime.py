"""The same wall-clock time on earlier days, across daylight-saving changes."""

from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from foresail.core.series import DAY_S, Ints

# Every zone changes its offset on a quarter of an hour.
QUARTER_S = 900


def days_earlier(times: Ints, days: Ints, zone: str) -> Ints:
    """For each time (rows) and count of days (columns), when the local clock read the same."""
    plain = times[:, None] - days * DAY_S
    midnights = range(plain.min() // DAY_S * DAY_S - DAY_S, times.max() + DAY_S, DAY_S)
    if len({_offset(midnight // QUARTER_S, zone) for midnight in midnights}) == 1:
        return plain  # no change is near, as on most days
    local = plain + _offsets(times, zone)[:, None]
    # The first guess can land on the wrong side of a change; the second cannot.
    return local - _offsets(local - _offsets(plain, zone), zone)


def _offsets(times: Ints, zone: str) -> Ints:
    quarters, where = np.unique(times // QUARTER_S, return_inverse=True)
    return np.array([_offset(quarter, zone) for quarter in quarters.tolist()])[where]


@lru_cache(maxsize=4096)
def _offset(quarter: int, zone: str) -> int:
    offset = datetime.fromtimestamp(quarter * QUARTER_S, ZoneInfo(zone)).utcoffset()
    return int((offset or timedelta()).total_seconds())
