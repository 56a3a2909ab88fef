"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import typer

from foresail import times

T = TypeVar("T")


def parser(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Typer would drop a ValueError's advice."""

    def checked(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return checked


def parse_step(text: str) -> int:
    if (step_s := times.parse_duration(text)) < 1 or step_s % 1 or step_s > 366 * 86400:
        raise ValueError("a step must be whole seconds, and at most a year")
    return int(step_s)


TIME = parser(times.parse_time)
DURATION = parser(times.parse_duration)
DEFAULT_CONFIG = Path("foresail.yaml")
FILES = typer.Argument(
    exists=True,
    dir_okay=False,
    help="CSV, TSV, Parquet, Prometheus or CloudWatch JSON, or access logs. Any may be gzipped.",
)

ConfigFile = Annotated[Path, typer.Option("--config", help="The config file.")]
ServiceName = Annotated[str, typer.Argument(help="A service in the config.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31, help="Seeds training.")]
Zone = Annotated[
    str | None,
    typer.Option(
        "--timezone",
        parser=parser(times.parse_zone),
        metavar="ZONE",
        help="The zone of times that name none, such as Europe/Berlin.",
    ),
]
Unit = Annotated[
    Literal["count", "rate", "counter"] | None,
    typer.Option(help="Values are requests in a row's interval, req/s, or a running total."),
]
Column = Annotated[
    str | None, typer.Option(metavar="NAME", help="The series to read, where a file has several.")
]
Dates = Annotated[
    Literal["dmy", "mdy"] | None, typer.Option(help="The order in dates such as 02/03/2026.")
]
Decimal = Annotated[
    Literal["point", "comma"] | None, typer.Option(help="The decimal mark, for such as 1,200.")
]
Step = Annotated[
    int | None,
    typer.Option(
        parser=parser(parse_step), metavar="DURATION", help="Else 60s, or the files' if longer."
    ),
]
