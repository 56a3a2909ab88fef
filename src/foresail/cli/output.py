"""What commands print. Results go to stdout and progress to stderr, always as plain text."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from foresail.pipeline.report import Report


def progress(message: str) -> None:
    typer.echo(message, err=True)


def show_report(report: "Report", folder: Path, traffic: str) -> None:
    """Write the report's files, and print its summary."""
    from rich.box import SIMPLE
    from rich.console import Console
    from rich.table import Column, Table

    from foresail.pipeline.report import write_report

    progress("Replaying the HPA rule and other peers, and writing the report.")
    page = write_report(report, folder, traffic)
    typer.echo(f"\nTraffic: {traffic}.")
    figures = (Column(name, justify="right") for name in ("Replica-hours", "Overload", "Starts"))
    table = Table("", *figures, box=SIMPLE)
    for row in report.rows.values():
        outcome = row.outcome
        table.add_row(
            row.title, f"{outcome.bill:,.1f}", f"{outcome.overload:.3%}", f"{outcome.starts:,}"
        )
    Console().print(table)
    resolution = f"Overload is taken on {report.span.resolution}."
    typer.echo("\n".join([report.headline, *report.caveats, resolution]))
    typer.echo(f"Report: {page.absolute()}")
