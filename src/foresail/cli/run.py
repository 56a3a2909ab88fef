import signal
import threading
import time
from typing import Annotated

import typer

from foresail.cli.options import DEFAULT_CONFIG, ConfigFile


def run(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Decide and journal, but change nothing.")
    ] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Run the scaler."""
    from foresail.config import load_config
    from foresail.scaler import logs
    from foresail.scaler.app import Scaler

    logs.configure()
    stop = threading.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: stop.set())
    Scaler(load_config(config), time.time, dry_run=dry_run).run(stop)
