import os
import signal
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from foresail.cli.output import progress, show_report


def demo(
    trace: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Real traffic: a file that `read` takes."),
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the UIs up until Ctrl-C.")] = False,
    out: Annotated[
        Path, typer.Option(file_okay=False, help="Each run gets a new folder in here.")
    ] = Path("foresail-demo"),
) -> None:
    """Run the whole loop on this machine: MLflow, Airflow, both DAGs and the scaler."""
    from foresail.demo import processes, servers, tour, traffic

    # Importing Airflow would write to the home folder, so only look for it.
    if find_spec("airflow") is None:
        raise ModuleNotFoundError(name="airflow")
    for each in processes.ENDING_SIGNALS:
        signal.signal(each, signal.default_int_handler)
    environment = servers.clean_environment()
    os.environ.clear()
    os.environ.update(environment)

    arrivals = traffic.from_file(trace, progress) if trace else traffic.generated(time.time())
    out.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M-"), dir=out)).absolute()
    with tour.tour(arrivals, folder) as done:
        show_report(done.report, folder, arrivals.title)
        if keep:
            airflow = done.airflow
            typer.echo(f"\nAirflow: {airflow.url}  (login {airflow.user}, {airflow.password})")
            typer.echo(f"MLflow:  {done.mlflow.url}/#/models/foresail-{tour.SERVICE}")
            typer.echo("Press Ctrl-C to stop them.")
            with suppress(KeyboardInterrupt):
                while True:
                    done.processes.check()
                    time.sleep(1)
