"""Bringing demand into a service's history."""

from collections.abc import Sequence
from pathlib import Path

from foresail.config import Config
from foresail.errors import ForesailError
from foresail.pipeline import Say
from foresail.pipeline.history import History
from foresail.pipeline.ingest.files import ingest_file
from foresail.pipeline.ingest.journal import ingest_journal


def ingest(
    config: Config,
    name: str,
    files: Sequence[Path],
    say: Say,
    *,
    zone: str | None = None,
    replace: bool = False,
) -> None:
    """Ingest the files or, given none, the scaler's journal. A bad file stops no other."""
    service = config.service(name)
    history = History(config.history, name, service.settings.step_s)
    if not files:
        say(ingest_journal(history, config, name))
    refusals = []
    for path in files:
        try:
            say(ingest_file(history, path, zone or service.timezone, replace))
        except ForesailError as error:
            refusals.append(str(error))
    if refusals:
        raise ForesailError("\n".join(refusals))
