"""Bringing demand into a service's history."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from foresail.config import Config
from foresail.pipeline import Say
from foresail.pipeline.history import History
from foresail.pipeline.ingest.files import ingest_files
from foresail.pipeline.ingest.hints import NO_HINTS, Hints
from foresail.pipeline.ingest.journal import ingest_journal


def ingest(
    config: Config,
    name: str,
    files: Sequence[Path],
    say: Say,
    *,
    hints: Hints = NO_HINTS,
    replace: bool = False,
    note: Say | None = None,
) -> None:
    """Ingest the files or, given none, the scaler's journal. `note` hears what was assumed."""
    service = config.service(name)
    history = History(config.history, name, service.settings.step_s)
    if files:
        hints = dataclasses.replace(hints, zone=hints.zone or service.timezone, guess_zone=False)
        ingest_files(history, files, hints, replace, say, note or say)
    else:
        say(ingest_journal(history, config, name))
