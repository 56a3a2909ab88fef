import sys
from pathlib import Path
from typing import Annotated

from foresail.cli.options import FILES, Column, Dates, Decimal, Step, Unit, Zone
from foresail.cli.output import progress
from foresail.times import iso


def read(
    files: Annotated[list[Path], FILES],
    unit: Unit = None,
    column: Column = None,
    zone: Zone = None,
    dates: Dates = None,
    decimal: Decimal = None,
    step: Step = None,
) -> None:
    """Print `timestamp,rps` as Foresail understands the files. What it assumed goes to stderr."""
    from foresail.pipeline.ingest.hints import Hints
    from foresail.pipeline.ingest.reader import read_steps

    rows, _ = read_steps(files, Hints(unit, column, zone, dates, decimal), step, progress)
    print("timestamp,rps")
    rates = zip(rows.index, rows["mean_rps"], strict=True)
    sys.stdout.writelines(f"{iso(time_s)},{rps:.12g}\n" for time_s, rps in rates)
