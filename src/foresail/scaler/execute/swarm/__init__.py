"""A replicated Docker Swarm service."""

import time
from typing import Any

from foresail.core.decision import Trouble
from foresail.core.reasons import Reason
from foresail.errors import ForesailError
from foresail.scaler.engine import Engine, RefusedError
from foresail.scaler.execute import Deployment, MissingError
from foresail.scaler.execute.swarm import specs, tasks
from foresail.scaler.execute.swarm.rollback import Rollbacks

PAUSED = {"paused", "rollback_paused"}
ROLLING_OUT = {"updating", "rollback_started", *PAUSED}


class SwarmTarget:
    def __init__(self, engine: Engine, service: str) -> None:
        self._engine, self._name = engine, service
        self._rollbacks = Rollbacks(engine)

    def observe(self) -> Deployment:
        service = self._inspect()
        listed = self._engine.get("tasks", filters={"service": [service["ID"]]})
        ready, count = tasks.ready(listed), specs.count(service["Spec"])
        crash = tasks.crashing(listed, service["Spec"], time.time())
        trouble = crash or tasks.unplaceable(listed)
        if specs.update_state(service) in PAUSED and (crash or len(ready) < count):
            trouble = Trouble(Reason.ROLLOUT_FAILED)
        needs_revert = self._rollbacks.spoilt(service, crashing=bool(crash))
        return Deployment(*_gist(service), ready, trouble, needs_revert)

    def scale(self, seen: Deployment, count: int) -> None:
        service = self._inspect()
        # Even a write that changes nothing makes Swarm forget its rollback target.
        if Deployment(*_gist(service)) == seen and count != seen.replicas:
            self._rollbacks.keep(service)
            if self._update(service, specs.with_count(service["Spec"], count)):
                self._rollbacks.scaled(service)

    def revert(self, count: int) -> str:
        service = self._inspect()
        if (spec := self._rollbacks.previous(service)) is None:
            raise ForesailError(f"Neither Swarm nor Foresail has an earlier spec of {self._name}.")
        if not self._update(service, specs.with_count(spec, count)):
            raise ForesailError(f"{self._name} changed meanwhile, and was not reverted.")
        return str(spec["TaskTemplate"]["ContainerSpec"]["Image"])

    def _update(self, service: Any, spec: Any) -> bool:
        """False if someone else wrote first."""
        try:
            version = service["Version"]["Index"]
            self._engine.post(f"services/{service['ID']}/update", spec, version=version)
        except RefusedError as error:
            if error.conflict:
                return False
            raise
        return True

    def _inspect(self) -> Any:
        service = self._engine.find(f"services/{self._name}")
        # Docker also answers to the start of an id, and "db" or "cafe" can be one.
        if service is None or service["Spec"]["Name"] != self._name:
            raise MissingError(f"The Swarm has no service named {self._name}.")
        if "Replicated" not in service["Spec"]["Mode"]:
            raise ForesailError(f"{self._name} is a global service or a job, so it has no count.")
        return service


def _gist(service: Any) -> tuple[int, bool, str]:
    spec = service["Spec"]
    return specs.count(spec), specs.update_state(service) in ROLLING_OUT, specs.revision(spec)
