"""Finds the times and the one series in a table of text."""

import re
from collections.abc import Callable

import pandas as pd

from foresail.errors import ForesailError
from foresail.pipeline import Say
from foresail.pipeline.ingest.column import Cells, Column, place
from foresail.pipeline.ingest.hints import Hints, UnclearError, choose
from foresail.pipeline.ingest.numbers import BLANK, are_numbers
from foresail.pipeline.ingest.source import ForeignError
from foresail.pipeline.ingest.stamps import CLOCK, ISO_TIME, are_times

TIME_NAME = re.compile(
    r"(?i)[#@_ ]*(?:time ?_?stamp|time|date|date[ _/]?time|ts|epoch|zeit|datum)"
    r"(?:[ _]?(?:utc|ms|\(.*\)))?"
)
TOTAL = r"(?i)(?:grand )?(?:totals?|sum|summe|gesamt|average|mean):?"
# These columns hold numbers, but as labels.
NO_VALUES = re.compile(r"(?i)(?:status[ _]?)?code|status|port")
SAMPLE_CELLS = 200
# More names than this are not series. They may be the addresses or URLs of single requests.
MAX_LABELS = 50


def column_of(table: pd.DataFrame, typed: set[str], hints: Hints, say: Say) -> Column:
    """`typed` names the columns whose values the file held as numbers."""
    lowered = [name.lower() for name in table.columns]
    native = {"timestamp", "requests"} <= set(lowered)
    table = table.set_axis(_distinct(list(table.columns)), axis="columns")
    if native and (lowered.count("timestamp") > 1 or lowered.count("requests") > 1):
        raise ForesailError("The header names `timestamp` or `requests` twice.")
    clocks = [table.columns[lowered.index("timestamp")]] if native else _time_columns(table)
    table, units = _body(table, lowered, clocks[0], say)
    times, others = _times(table, clocks), table.drop(columns=clocks)

    if lowered[0] == "" and list(table.iloc[:3, 0]) in (["0", "1", "2"], ["1", "2", "3"]):
        others = others.iloc[:, 1:]  # the row numbers that pandas and R save
    if not native and any(_mostly(_are_private, others[name]) for name in others.columns):
        raise ForeignError(
            "The table has addresses or URLs, so its rows may be single requests. "
            "Export their count a minute, or give the server's own log."
        )
    names = list(others.columns)
    if not native or len(names) > 1:
        names = [name for name in names if _mostly(are_numbers, others[name])]
    names = [name for name in names if not NO_VALUES.fullmatch(name)]
    labels = _labels(times, others.drop(columns=names))
    if "requests" in lowered and (labels is not None or not hints.column):
        names = [table.columns[lowered.index("requests")]]
    if not names:
        raise ForeignError("No column holds numbers of requests, such as 1200 or 1.2K req/s.")
    if labels is None:
        name = choose(names, hints.column)
        title, values = name, others[name]
    else:
        title, label, name = _labelled(labels, names, hints.column)
        times, values = times[labels == label], others[name][labels == label]

    # An empty value is unknown, but its time still shows the file's interval.
    if len(empty := times[values == ""]):
        stray = empty.index[~(empty.str.match(ISO_TIME) | are_times(empty))]
        times, values = times.drop(stray), values.drop(stray)
    title = f"{title} {units.get(name, '')}".strip()
    native = native and name.lower() == "requests"
    return Column(title, times, values, native=native, typed=name in typed)


def _body(
    table: pd.DataFrame, header: list[str], clock: str, say: Say
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The rows of data, and each column's unit if a second header line names them."""
    # Files that were joined end to end repeat their header.
    repeated = table[clock].str.lower() == clock.lower()
    for line, *cells in table[repeated].itertuples():
        if [cell.lower() for cell in cells] != header:
            raise ForesailError(f"Line {line} begins a table with other columns. Split the file.")
    if (total := table[clock].str.fullmatch(TOTAL)).any():
        say(f"{place(total)} is a summary, and is left out.")
    table = table[~(repeated | total)]
    if len(table) and not re.search(r"\d", "".join(table.iloc[0])):
        return table[1:], dict(zip(table.columns, table.iloc[0], strict=True))
    return table, {}


def _labelled(labels: Cells, names: list[str], wanted: str | None) -> tuple[str, str, str]:
    """The chosen series' title, label and column."""
    series = {f"{each} {name}": (each, name) for each in labels.unique() if each for name in names}
    exact = [title for title, (label, _) in series.items() if label == wanted]
    title = choose(exact or series, wanted)
    return title, *series[title]


def _distinct(names: list[str]) -> list[str]:
    return [
        name if name and names.count(name) == 1 else f"{name} column {number}".strip()
        for number, name in enumerate(names, start=1)
    ]


def _mostly(are: "Callable[[Cells], pd.Series[bool]]", cells: Cells) -> bool:
    sample = cells[~cells.str.fullmatch(BLANK)][:SAMPLE_CELLS]
    return bool(are(sample).sum() > len(sample) / 2)


def _are_private(cells: Cells) -> "pd.Series[bool]":
    return cells.str.contains(r"(?:^| )\d{1,3}(?:\.\d{1,3}){3}(?: |$)|^(?:[A-Z]+ /|https?://)")


def _are_clocks(cells: Cells) -> "pd.Series[bool]":
    return cells.str.fullmatch(rf"(?i){CLOCK}\s?(?:[AP]M)?\s?(?:Z|UTC|[+-][\d:]+)?")


def _time_columns(table: pd.DataFrame) -> list[str]:
    """The column of times, or a column of dates and one of clock times."""
    named = [name for name in table.columns if TIME_NAME.fullmatch(name)]
    dated = [name for name in table.columns if _mostly(are_times, table[name])]
    if any(re.fullmatch(r"(?i)time column \d+", name) for name in dated):
        raise UnclearError("Each series has its own times. Export them joined by time.")
    if not (found := [name for name in named if name in dated] or dated or named):
        raise ForeignError("No column holds times such as 2026-03-14T09:00:00Z.")
    full = [name for name in found if table[name][:SAMPLE_CELLS].str.contains(r":|\d{9}").any()]
    clocks = [name for name in table.columns if _mostly(_are_clocks, table[name])]
    return full[:1] or [found[0], *clocks[:1]]


def _times(table: pd.DataFrame, columns: list[str]) -> Cells:
    times = table[columns[0]]
    if len(columns) > 1:
        times = (times + " " + table[columns[1]]).str.strip()
    if re.search(r"(?i)utc\)?$", columns[-1]):
        return times.str.replace(rf"([T ]{CLOCK}(?: ?[AP]M)?)$", r"\1Z", regex=True)
    return times


def _labels(times: Cells, texts: pd.DataFrame) -> "Cells | None":
    """Each row's series, where one time has a row for each of several."""
    if texts.empty:
        return None
    texts = texts[times != ""].loc[:, lambda rows: rows.nunique() > 1]
    if texts.empty or not (repeats := times[texts.index].duplicated().sum()):
        return None
    labels = texts.iloc[:, 0]
    for name in texts.columns[1:]:
        labels = (labels + " " + texts[name]).str.strip()
    named = labels[labels != ""]
    if (times[named.index] + named).duplicated().sum() == repeats or named.nunique() < 2:
        return None
    if named.nunique() > MAX_LABELS:
        raise ForeignError(f"The rows are split into over {MAX_LABELS} series. Export their sum.")
    return labels.reindex(times.index, fill_value="")
