from pathlib import Path
from typing import Annotated

import typer

from foresail.cli.options import DEFAULT_CONFIG, ConfigFile, ServiceName, Zone


def ingest(
    service: ServiceName,
    files: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, dir_okay=False, help="CSV with `timestamp,requests`, or .gz."),
    ] = None,
    zone: Zone = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite steps that came from earlier files.")
    ] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Add files to a service's history or, given none, the scaler's journal."""
    from foresail.config import load_config
    from foresail.pipeline.ingest import ingest

    ingest(load_config(config), service, files or [], typer.echo, zone=zone, replace=replace)
