"""Reads a `timestamp,requests` file into rows, or says which line is wrong."""

import csv
import gzip
import io
import re
import zlib
from itertools import islice
from pathlib import Path

import pandas as pd

from foresail.errors import ForesailError

MAX_BYTES = 256_000_000
TITLE_LINES = 20
COLUMNS = ("timestamp", "requests")
ISO_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
ZONE = r" ?(?:Z|[+-]\d\d(?::?\d\d)?)"
NUMBER = r"(?i)[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf|infinity)"


class NoZoneError(ForesailError):
    pass


def read_counts(path: Path, zone: str | None) -> pd.DataFrame:
    """`time_s`, `value` and `counted`, indexed by line. `zone` is for times that name none."""
    cells = _cells(_text(path))
    # An empty count is unknown, but its time still shows the file's interval.
    cells = cells[(cells["requests"] != "") | cells["timestamp"].str.match(ISO_TIME)]
    counted = cells["requests"] != ""
    if not counted.any():
        raise ForesailError("There are no rows with a count under the header.")
    times, counts = _times(cells["timestamp"], zone), _counts(cells["requests"][counted])
    return pd.DataFrame({"time_s": times, "value": counts, "counted": counted})


def _text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ForesailError(f"The file holds over {MAX_BYTES // 10**6} MB. Split it.")
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ForesailError(
            "The file is not UTF-8 text. Save it as UTF-8 CSV, or name it .gz if it is gzipped."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ForesailError(f"The file is not a whole gzip file: {error}.") from None


def _cells(text: str) -> pd.DataFrame:
    lines = io.StringIO(text, newline=None)
    for skipped, line in enumerate(islice(lines, TITLE_LINES), start=1):  # noqa: B007
        if found := _header(line):
            break
    else:
        raise ForesailError("No header line names the columns `timestamp` and `requests`.")
    delimiter, names = found
    when, count = map(names.index, COLUMNS)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = {}
    try:
        for row in reader:
            if any(row[len(names) :]):
                raise csv.Error("more cells than the header has; write 1,200 as 1200")
            row += [""] * len(names)
            rows[skipped + reader.line_num] = (row[when].strip(), row[count].strip())
    except csv.Error as error:
        raise ForesailError(f"Line {skipped + reader.line_num}: {error}.") from None
    cells = pd.DataFrame(list(rows.values()), index=list(rows), columns=COLUMNS, dtype="str")
    # Files that were joined end to end repeat their header.
    return cells[cells["timestamp"].str.lower() != "timestamp"]


def _header(line: str) -> tuple[str, list[str]] | None:
    for delimiter in ",;\t|":
        names = [re.sub(r'^[\s"]+|[\s"]+$', "", name).lower() for name in line.split(delimiter)]
        if all(column in names for column in COLUMNS):
            if any(names.count(column) > 1 for column in COLUMNS):
                raise ForesailError("The header names `timestamp` or `requests` twice.")
            while not names[-1]:
                names.pop()
            return delimiter, names
    return None


def _times(cells: "pd.Series[str]", zone: str | None) -> "pd.Series[int]":
    cells = cells.str.upper().str.replace(r" ?UTC$", "Z", regex=True)
    advice = "is not a time such as 2026-03-14T09:00:00Z"
    _refuse(~cells.str.fullmatch(f"{ISO_TIME}(?:{ZONE})?"), cells, advice)
    times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    _refuse(times.isna(), cells, advice)
    _refuse(~times.dt.year.between(1970, 2999), cells, "is in a year that cannot be meant")
    if (local := cells.str.fullmatch(ISO_TIME)).any():
        if zone is None:
            raise NoZoneError(
                f"Line {local.idxmax()}: the time has no zone, and a wrong guess would shift the "
                "daily pattern. Give --timezone, or set the service's `timezone`."
            )
        times[local] = _localised(times[local].dt.tz_localize(None), zone)
        _refuse(times.isna(), cells, f"is ambiguous or missing in {zone}; export in UTC")
    return times.dt.as_unit("s").astype("int64")


def _localised(times: "pd.Series[pd.Timestamp]", zone: str) -> "pd.Series[pd.Timestamp]":
    try:
        # The hour that autumn repeats can be told apart by the order of the rows.
        zoned = times.dt.tz_localize(zone, ambiguous="infer", nonexistent="NaT")
    except ValueError:
        zoned = times.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    return zoned.dt.tz_convert("UTC")


def _counts(cells: "pd.Series[str]") -> "pd.Series[float]":
    _refuse(~cells.str.fullmatch(NUMBER), cells, "is not a plain number such as 1200 or 0.5")
    dotted = cells.str.contains(".", regex=False)
    if cells[dotted].str.fullmatch(r"[1-9]\d{0,2}\.\d{3}").all():
        _refuse(dotted, cells, "may have a thousands separator; write whole counts without one")
    return cells.astype("float64")


def _refuse(wrong: "pd.Series[bool]", cells: "pd.Series[str]", why: str) -> None:
    if wrong.any():
        line = cells.index[wrong][0]
        raise ForesailError(f"Line {line}: {cells[line][:40]!r} {why}.")
