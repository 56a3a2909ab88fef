"""Ingesting files. A file goes in whole or not at all, and so do all the logs given together."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from foresail.errors import ForesailError
from foresail.pipeline import Say
from foresail.pipeline.history import History
from foresail.pipeline.ingest.grid import to_steps
from foresail.pipeline.ingest.hints import Hints, UnclearError
from foresail.pipeline.ingest.reader import about, read_logs, refuse_conflicts, without_empty
from foresail.pipeline.ingest.samples import read_samples
from foresail.pipeline.ingest.source import ForeignError, Format, format_of
from foresail.times import iso


def ingest_files(
    history: History, files: Sequence[Path], hints: Hints, replace: bool, say: Say, note: Say
) -> None:
    """A bad file stops no other, except that logs wait for one that may belong in their sum."""
    history.latest()  # a history that cannot be read is no fault of these files
    forms, refusals, foreign = {}, [], False
    for path in files:
        try:
            forms[path] = format_of(path)
        except ForeignError as error:
            refusals.append(f"{path} was not ingested. {error}")
            foreign = True
    forms = without_empty(forms, note)
    logs = [path for path, form in forms.items() if form == "log"]
    for path in [path for path in forms if path not in logs]:
        try:
            say(_ingest_series(history, path, forms[path], hints, replace, note))
        except (UnclearError, ForeignError) as error:
            refusals.append(f"{path} was not ingested. {error}")
            foreign |= isinstance(error, ForeignError)
        except ForesailError as error:
            refusals.append(_set_aside(history, path, error))
    if logs and foreign:
        refusals.append("No log was ingested, since their sum may lack a file that was refused.")
    elif logs:
        try:
            say(_ingest_logs(history, logs, hints, replace, note))
        except ForesailError as error:
            refusals.append(f"{error}\nNo log was ingested, and none is copied.")
    if refusals:
        raise ForesailError("\n".join(refusals))


def _ingest_series(
    history: History, path: Path, form: Format, hints: Hints, replace: bool, note: Say
) -> str:
    samples = read_samples(path, form, hints, about(path, note))
    rows = to_steps(samples, history.step_s, about(path, note))
    advice = "If this file is the right one, ingest it with --replace."
    return _store(history, rows, path.name, replace, advice)


def _ingest_logs(history: History, logs: list[Path], hints: Hints, replace: bool, note: Say) -> str:
    rows = read_logs(logs, hints, history.step_s, note)
    name = logs[0].name if len(logs) == 1 else f"{len(logs)} logs"
    advice = "Logs add up only within one command: give all servers' logs, with --replace."
    return _store(history, rows, name, replace, advice)


def _store(history: History, rows: pd.DataFrame, name: str, replace: bool, advice: str) -> str:
    first_s, end_s, count = rows.index[0], rows.index[-1] + history.step_s, len(rows)
    with history.locked():
        if not replace:
            stored = history.rows(first_s, end_s)
            stored = stored[stored["source"] == "file"]
            refuse_conflicts(rows, stored, advice)
            rows = rows[~(rows["seen"] < stored["seen"].reindex(rows.index))]
        changed = history.merge(rows)
    return (
        f"{name}: {count:,} steps from {iso(first_s)} to {iso(end_s)}, "
        f"{changed:,} of them new or changed."
    )


def _set_aside(history: History, path: Path, error: ForesailError) -> str:
    reason = f"{path} was not ingested. {error}"
    folder = history.set_aside(path.name, path.read_bytes(), reason)
    return f"{reason}\nThe history is unchanged. A copy is set aside in {folder}."
