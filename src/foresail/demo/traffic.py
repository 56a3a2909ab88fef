"""The demo's traffic, and the service that is sized for it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foresail.core.series import DAY_S, Series
from foresail.errors import ForesailError
from foresail.pipeline import Say, validate
from foresail.pipeline.backtest import TEST_SHARE, read_trace
from foresail.pipeline.ingest.hints import NO_HINTS

MEAN_REPLICAS = 20
MAX_LIVE_S = 7 * DAY_S
GENERATED_DAYS = 10
# (hour in UTC, minutes it lasts, times the usual load)
DAILY_PEAKS = ((9, 40, 1.8), (12.5, 25, 1.5), (20, 60, 2.2))


@dataclass(frozen=True)
class Traffic:
    """The pipeline gets what comes before `live_s`; the scaler meets the rest as it arrives."""

    title: str
    series: Series
    live_s: int

    @property
    def replica_rps(self) -> float:
        past = self.series.between(self.series.start_s, self.live_s)
        return float(f"{np.nanmean(past.mean) / MEAN_REPLICAS:.3g}") or 1.0

    def write_past(self, path: Path) -> None:
        past = self.series.between(self.series.start_s, self.live_s)
        times = pd.to_datetime(past.times, unit="s")
        rows = pd.DataFrame({"timestamp": times, "requests": past.mean * past.step_s}).dropna()
        rows.to_csv(path, index=False, float_format="%.12g", date_format="%Y-%m-%dT%H:%M:%SZ")


def generated(now_s: float) -> Traffic:
    """Whole days up to last midnight: a daily cycle, three sharp daily peaks, and noise."""
    random = np.random.default_rng(0)
    hours = np.arange(GENERATED_DAYS * 1440) % 1440 / 60
    rps = 400 - 250 * np.cos((hours - 3) / 24 * 2 * np.pi)
    for hour, minutes, height in DAILY_PEAKS:
        since = (hours - hour) * 60
        shape = np.clip(since / 3, 0, 1) * np.clip((minutes - since) / 15, 0, 1)
        rps *= 1 + (height - 1) * shape * np.repeat(random.normal(1, 0.1, GENERATED_DAYS), 1440)
    drift = np.convolve(random.normal(0, 0.008, len(rps)), 0.95 ** np.arange(100))[: len(rps)]
    start_s = (int(now_s) // DAY_S - GENERATED_DAYS) * DAY_S
    series = Series.of(start_s, 60, random.poisson(rps * np.exp(drift) * 60) / 60)
    return Traffic("generated, not real, with daily peaks", series, series.end_s - 2 * DAY_S)


def from_file(path: Path, say: Say) -> Traffic:
    series = read_trace([path], NO_HINTS, None, say)
    live_s = series.time_of(int(len(series) * (1 - TEST_SHARE)))
    if found := validate.failures(validate.check_span(series.between(series.start_s, live_s))):
        raise ForesailError(f"The demo trains on the first 70% of {path}, and cannot. {found}")
    end_s = min(series.end_s, live_s + MAX_LIVE_S)
    return Traffic(path.name, series.between(series.start_s, end_s), live_s)
