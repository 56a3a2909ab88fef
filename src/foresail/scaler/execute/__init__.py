"""Applying counts: an executor watches one target and carries out the latest order."""

from dataclasses import dataclass, replace
from typing import Protocol

from foresail.scaler.jobs import Clock


@dataclass(frozen=True)
class Deployment:
    replicas: int  # ordered, whether ready or not
    rolling_out: bool = False


class Target(Protocol):
    def observe(self) -> Deployment:
        """Raises ForesailError when the target cannot be seen or cannot be scaled."""

    def scale(self, seen: Deployment, count: int) -> None:
        """Does nothing if the target is no longer as `seen`: the next tick decides anew."""


class Executor:
    def __init__(self, target: Target, clock: Clock) -> None:
        self._target, self._clock = target, clock
        self.latest: tuple[float, Deployment] | None = None
        self.order: tuple[Deployment, int] | None = None

    def sync(self) -> None:
        order, self.order = self.order, None
        try:
            if order:
                self._target.scale(*order)
        finally:
            deployment = self._target.observe()
            self.latest = (self._clock(), deployment)


class DryRun:
    """Looks at the real target, but only pretends to scale it."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._count: int | None = None

    def observe(self) -> Deployment:
        real = self._target.observe()
        return replace(real, replicas=self._count) if self._count and real.replicas else real

    def scale(self, seen: Deployment, count: int) -> None:
        self._count = count
