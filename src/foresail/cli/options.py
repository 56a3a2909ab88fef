"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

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


TIME = parser(times.parse_time)
DURATION = parser(times.parse_duration)
DEFAULT_CONFIG = Path("foresail.yaml")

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
