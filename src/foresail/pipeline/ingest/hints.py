"""What a user may say about files, where their content leaves a doubt."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from foresail.errors import ForesailError
from foresail.pipeline import Say

Unit = Literal["count", "rate", "counter"]
NAMES_SHOWN = 8


class UnclearError(ForesailError):
    """The file may be sound, and an option settles how to read it."""


@dataclass(frozen=True)
class Hints:
    unit: Unit | None = None
    column: str | None = None
    zone: str | None = None
    dates: Literal["dmy", "mdy"] | None = None
    decimal: Literal["point", "comma"] | None = None
    # Ingest must not guess: a wrong zone would shift the daily pattern against live history.
    guess_zone: bool = True

    def local_zone(self, where: str, say: Say) -> str:
        """The zone of times that name none, the first of which is `where`."""
        if self.zone is None and not self.guess_zone:
            raise UnclearError(
                f"{where}: the time has no zone, and a wrong guess would shift the daily pattern. "
                "Give --timezone, or set the service's `timezone`."
            )
        say(f"Times without a zone are read as {self.zone or 'UTC. See --timezone'}.")
        return self.zone or "UTC"


NO_HINTS = Hints()


def choose(names: Collection[str], wanted: str | None, advice: str = "") -> str:
    """The only series, or the one that `wanted` names in whole or in part."""
    found = list(names)
    if wanted is not None:
        found = (
            [name for name in names if name == wanted]
            or [name for name in names if name.lower() == wanted.lower()]
            or [name for name in names if wanted.lower() in name.lower()]
        )
    if len(found) == 1:
        return found[0]
    shown = ", ".join(repr(name[:120]) for name in (found or list(names))[:NAMES_SHOWN])
    if not found:
        raise UnclearError(f"No series matches --column {wanted!r}. The file has {shown}.")
    more = " and more" if len(found) > NAMES_SHOWN else ""
    raise UnclearError(
        f"The file has {len(found):,} series: {shown}{more}. Choose one with --column{advice}."
    )
