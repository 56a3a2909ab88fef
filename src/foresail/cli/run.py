from typing import Annotated

import typer

from foresail.cli.options import DEFAULT_CONFIG, ConfigFile
from foresail.cli.signals import stop_event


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
    from foresail.scaler.clock import SteadyClock
    from foresail.scaler.monitor.meter import stale_s

    logs.configure()
    stop, loaded = stop_event(), load_config(config)
    clock = SteadyClock(stale_s(max(service.tick for service in loaded.services.values())))
    Scaler(loaded, clock, dry_run=dry_run).run(stop)
