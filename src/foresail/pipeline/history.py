"""A service's history: one Parquet file a UTC day, each replaced whole."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from foresail.atomic import replace_file
from foresail.core.series import DAY_S, Series
from foresail.errors import ForesailError
from foresail.times import iso

FORMAT = 1
SCHEMA = pa.schema(
    [
        ("timestamp", pa.timestamp("ms", tz="UTC")),
        ("mean_rps", pa.float64()),
        ("peak_rps", pa.float64()),
        ("seen", pa.float64()),
        ("source", pa.string()),
    ]
)
COLUMNS = SCHEMA.names[1:]


class History:
    """Rows are frames of COLUMNS indexed by `time_s`. An unknown step has no row."""

    def __init__(self, root: Path, service: str, step_s: int) -> None:
        self.folder, self.step_s = root / service, step_s

    def days(self) -> list[int]:
        names = sorted(path.stem for path in self.folder.glob("????-??-??.parquet"))
        return np.array(names, dtype="datetime64[D]").astype(int).tolist()  # type: ignore[no-any-return]

    def rows(self, start_s: int, end_s: int) -> pd.DataFrame:
        days = [day for day in self.days() if start_s // DAY_S <= day <= (end_s - 1) // DAY_S]
        rows = pd.concat([_frame(SCHEMA.empty_table()), *map(self._read, days)])
        return rows[(rows.index >= start_s) & (rows.index < end_s)]

    def latest(self) -> int | None:
        """The start of the newest step."""
        days = self.days()
        return int(self._read(days[-1]).index.max()) if days else None

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            yield

    def merge(self, rows: pd.DataFrame) -> int:
        """Store rows, oldest day first, and count those that changed. The journal wins overlaps."""
        self.latest()  # refuses a history of another step, which new days would not reveal
        changed = 0
        for day, new in rows[COLUMNS].groupby(rows.index // DAY_S):
            old = self._read(day) if self._path(day).exists() else new[:0]
            ranked = pd.concat([old[old["source"] == "journal"], new, old])
            merged = ranked[~ranked.index.duplicated()].sort_index()
            if differing := len(merged.compare(old.reindex(merged.index))):
                self._write(day, merged)
                changed += differing
        return changed

    def set_aside(self, name: str, content: bytes, reason: str) -> Path:
        """Keep refused data beside its reason. The same data lands in the same place."""
        folder = self.aside(content)
        replace_file(folder / name, content)
        replace_file(folder / "REASON.txt", f"{reason}\n".encode())
        return folder

    def aside(self, content: bytes) -> Path:
        return self.folder / "set-aside" / hashlib.sha256(content).hexdigest()[:12]

    def _path(self, day: int) -> Path:
        return self.folder / f"{iso(day * DAY_S)[:10]}.parquet"

    def _read(self, day: int) -> pd.DataFrame:
        path = self._path(day)
        try:
            with pq.ParquetFile(path) as file:
                table = file.read()
            about = table.schema.metadata or {}
            version, step_s = int(about[b"foresail.format"]), int(about[b"foresail.step_s"])
        except (pa.ArrowException, OSError, KeyError):
            raise ForesailError(
                f"{path} is damaged or not Foresail's. Move it away and ingest that day again."
            ) from None
        if version != FORMAT:
            raise ForesailError(f"{path} has format {version} and this Foresail reads {FORMAT}.")
        if step_s != self.step_s:
            raise ForesailError(
                f"{self.folder} holds steps of {step_s} s, but the config says {self.step_s} s. "
                "Set the step back, or move that folder away to begin a new history."
            )
        return _frame(table)

    def _write(self, day: int, rows: pd.DataFrame) -> None:
        about = {"foresail.format": str(FORMAT), "foresail.step_s": str(self.step_s)}
        columns = [rows.index.to_numpy() * 1000, *(rows[name].to_numpy() for name in COLUMNS)]
        packed = pa.BufferOutputStream()
        pq.write_table(pa.table(columns, schema=SCHEMA.with_metadata(about)), packed)
        replace_file(self._path(day), packed.getvalue().to_pybytes())


def to_series(rows: pd.DataFrame, step_s: int) -> Series:
    return Series.from_rows(step_s, rows.index.to_numpy(), rows["mean_rps"], rows["peak_rps"])


def _frame(table: pa.Table) -> pd.DataFrame:
    rows: pd.DataFrame = table.select(COLUMNS).to_pandas()
    times = table["timestamp"].cast(pa.int64()).to_numpy() // 1000
    return rows.set_axis(pd.Index(times, name="time_s"))
