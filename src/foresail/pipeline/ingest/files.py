"""Ingesting files. A file goes in whole or not at all."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

from foresail.errors import ForesailError
from foresail.pipeline import validate
from foresail.pipeline.history import History
from foresail.pipeline.ingest.csvfile import MAX_BYTES, NoZoneError, read_counts
from foresail.pipeline.ingest.grid import to_steps
from foresail.times import iso


def read_steps(path: Path, zone: str | None, step_s: int | None) -> tuple[pd.DataFrame, int]:
    counts = read_counts(path, zone)
    checks = validate.check_rows(
        counts[counts["counted"]], time.time(), lambda line: f"line {line}"
    )
    if found := validate.failures(checks):
        raise ForesailError(found)
    return to_steps(counts, step_s)


def refuse_conflicts(new: pd.DataFrame, old: pd.DataFrame, advice: str) -> None:
    ours, theirs = new["mean_rps"].align(old["mean_rps"], join="inner")
    if len(differing := ours.index[~np.isclose(ours, theirs, rtol=1e-9, atol=0)]):
        first_s = differing[0]
        raise ForesailError(
            f"It conflicts with an earlier file in {len(differing):,} of its steps, first at "
            f"{iso(first_s)} ({ours[first_s]:.6g} against {theirs[first_s]:.6g} req/s). {advice}"
        )


def ingest_file(history: History, path: Path, zone: str | None, replace: bool = False) -> str:
    try:
        rows, _ = read_steps(path, zone, history.step_s)
        first_s, end_s = rows.index[0], rows.index[-1] + history.step_s
    except NoZoneError as error:
        raise ForesailError(f"{path}: {error}") from None
    except ForesailError as error:
        raise _set_aside(history, path, error) from None
    with history.locked():
        if not replace:
            stored = history.rows(first_s, end_s)
            advice = "If this file is the right one, ingest it with --replace."
            try:
                refuse_conflicts(rows, stored[stored["source"] == "file"], advice)
            except ForesailError as error:
                raise _set_aside(history, path, error) from None
        changed = history.merge(rows)
    return (
        f"{path.name}: {len(rows):,} steps from {iso(first_s)} to {iso(end_s)}, "
        f"{changed:,} of them new or changed."
    )


def _set_aside(history: History, path: Path, error: ForesailError) -> ForesailError:
    reason = f"{path} was not ingested. {error}"
    if path.stat().st_size > MAX_BYTES:
        return ForesailError(reason)
    folder = history.set_aside(path.name, path.read_bytes(), reason)
    return ForesailError(f"{reason}\nThe history is unchanged. A copy is set aside in {folder}.")
