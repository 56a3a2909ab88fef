"""Tells counts, rates and counters apart."""

import re

import pandas as pd

from foresail.pipeline import Say
from foresail.pipeline.ingest.column import Column
from foresail.pipeline.ingest.hints import UnclearError, Unit

# What a name says, with the seconds that a rate is per. The first match holds.
NAMES: list[tuple[str, Unit | None, int]] = [
    (r"/ ?(s|sec|second)\b|per ?(s|sec|second)\b|\b(req|r|q)ps\b", "rate", 1),
    (r"/ ?(m|min|minute)\b|per ?min(ute)?\b|\b(req|r)pm\b", "rate", 60),
    (r"/ ?(h|hr|hour)\b|per ?hour\b", "rate", 3600),
    # Arithmetic in a query, a statistic or a multiple can make anything of a value.
    (r"[*/%]|\b(increase|delta|average|avg|mean|m(ax|in)(imum)?|per|k|thousands?)\b", None, 1),
    (r"\bi?rate(\d+[smh])?\b", "rate", 1),
    (r"\b(counter|cumulative|req tot)\b", "counter", 1),
    (r"\b(latency|duration|time|seconds|ms|bytes|size|active|concurrent|flight)\b", None, 1),
    (r"\b(requests?|reqs|requestcount|count|hits)\b", "count", 1),
]
ADVICE = (
    "Give --unit count (requests in each row's interval), --unit rate (requests a second) "
    "or --unit counter (a running total)."
)
MAX_RESET_SHARE = 0.15
MAX_DIP_SHARE = 0.05


def unit_of(
    column: Column, values: "pd.Series[float]", marked: bool, asked: Unit | None, say: Say
) -> tuple[Unit, int]:
    """The unit of `values`, which are in time order, and what to divide them by.

    They are `marked` if their cells said that they are rates.
    """
    name = repr(column.name[:120])
    if marked:
        if asked not in (None, "rate"):
            raise UnclearError(f"The values of {name} are marked as rates. Leave out --unit.")
        return "rate", 1
    named, per_s = _named(column.name)
    unit = asked or column.unit or named
    if column.doubt and not asked:
        raise UnclearError(f"{column.doubt} {ADVICE}")
    if unit is None:
        raise UnclearError(f"Nothing says what the values of {name} are. {ADVICE}")
    changes = values.diff().dropna()
    if unit == "counter" and (falls := (changes < 0).sum()) > 2 + MAX_RESET_SHARE * len(changes):
        raise UnclearError(f"{name} falls {falls:,} times, too often for a counter. {ADVICE}")
    if not asked and unit != "counter" and _climbs(values):
        doubt = f"The values of {name} keep rising, as a counter's do."
        if not column.native:
            raise UnclearError(f"{doubt} {ADVICE}")
        say(f"{doubt} If they are a running total, give --unit counter.")
    if not asked and unit == "count" and not column.native and (values % 1 > 0).any():
        raise UnclearError(f"{name} has fractions, which counts do not. {ADVICE}")
    return unit, per_s if unit == "rate" else 1


def _named(name: str) -> tuple[Unit | None, int]:
    # Labels and quoted text, such as path="/s", say nothing of the unit.
    words = re.sub(r'\{.*\}|".*"', "", name.lower())
    # Prometheus's suffix marks a counter, but a spreadsheet's "total" does not.
    words = re.sub(r"_total\b", " counter", words).replace("_", " ")
    for pattern, unit, per_s in NAMES:
        if re.search(pattern, words):
            return unit, per_s
    return None, 1


def _climbs(values: "pd.Series[float]") -> bool:
    changes = values.diff()
    rises, falls = (changes > 0).sum(), changes < 0
    if not falls.any() and rises >= 3 and values.min() > 20 * changes.max():
        return True
    # A restart takes a counter back towards zero, where traffic only dips.
    resets = falls & (values < values.shift() / 2)
    # In a sum of counters a restart is a dip too, but a rare one.
    share = MAX_RESET_SHARE if resets.equals(falls) else MAX_DIP_SHARE
    return bool(rises >= 8 and falls.sum() <= share * rises)
