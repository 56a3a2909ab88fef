"""A Compose service on a plain engine. It needs neither Compose nor its file."""

import re
from typing import Any

from foresail.core.decision import Trouble
from foresail.core.reasons import Reason
from foresail.errors import ForesailError
from foresail.scaler.engine import Engine
from foresail.scaler.execute import Deployment, MissingError
from foresail.scaler.execute.compose.clone import NUMBER, check, clone
from foresail.scaler.execute.compose.stops import Stops

COMPOSE = "com.docker.compose"
# An exit with no error, or by the signals of `docker stop`.
STOPPED = re.compile(r"Exited \((0|137|143)\)")


class ComposeTarget:
    def __init__(self, engine: Engine, project: str, service: str) -> None:
        self._engine, self._project, self._service = engine, project, service
        self._labels = [
            f"{COMPOSE}.project={project}",
            f"{COMPOSE}.service={service}",
            f"{COMPOSE}.oneoff=False",  # not those of `compose run`
        ]
        self._stops = Stops(engine, self._labels)
        self._checked = ""

    def observe(self) -> Deployment:
        return self._deployment(*self._containers())

    def scale(self, seen: Deployment, count: int) -> None:
        everything, replicas = self._containers()
        if not replicas or self._deployment(everything, replicas) != seen:
            return
        # Those that serve nothing go first, and then the highest numbers, as with Compose.
        for spare in sorted(replicas, key=lambda each: (not _ready(each), _number(each)))[count:]:
            self._stops.remove(spare["Id"])
        if count > len(replicas):
            model = self._engine.get(f"containers/{replicas[0]['Id']}/json")
            highest = max(map(_number, everything))
            for number in range(highest + 1, highest + 1 + count - len(replicas)):
                clone(self._engine, model, number)

    def revert(self, count: int) -> str:
        raise ForesailError("Compose keeps no earlier spec. Deploy the earlier file again.")

    def _containers(self) -> tuple[list[Any], list[Any]]:
        """All of them, and those that are meant to run. The newest come first."""
        stopping = self._stops.told()
        everything = self._engine.get("containers/json", all=True, filters={"label": self._labels})
        if not everything:
            raise MissingError(f"The Compose project {self._project} has no {self._service}.")
        # One that crashed still counts: replacing it at every tick would have no end.
        return everything, [
            each
            for each in everything
            if each["Id"] not in stopping
            and (each["State"] in ("running", "paused") or _crashed(each))
        ]

    def _deployment(self, everything: list[Any], replicas: list[Any]) -> Deployment:
        newest = (replicas or everything)[0]
        if self._checked != _revision(newest):
            check(self._engine.get(f"containers/{newest['Id']}/json"))
            self._checked = _revision(newest)
        failing = [each for each in replicas if _crashed(each) or "(unhealthy)" in each["Status"]]
        trouble = None
        if failing:
            code = re.search(r"\((\d+)\)", failing[0]["Status"])
            how = f"exit with code {code[1]}" if code else "are unhealthy"
            trouble = Trouble(Reason.CRASHING, f"{len(failing)} of them {how}")
        rolling_out = len({_revision(each) for each in replicas}) > 1
        ready = tuple(each["Id"] for each in replicas if _ready(each))
        return Deployment(len(replicas), rolling_out, _revision(newest), ready, trouble)


def _number(container: Any) -> int:
    return int(container["Labels"][NUMBER])


def _revision(container: Any) -> str:
    return f"{container['ImageID']} {container['Labels'].get(f'{COMPOSE}.config-hash')}"


def _ready(container: Any) -> bool:
    waiting = re.search(r"health: starting|unhealthy", container["Status"])
    return container["State"] == "running" and not waiting


def _crashed(container: Any) -> bool:
    state = container["State"]
    return bool(
        state == "restarting" or (state == "exited" and not STOPPED.match(container["Status"]))
    )
