"""Keeps rollbacks working, although Swarm takes every scale for the deploy to roll back.

Before a scale would erase the previous deploy's spec, it is copied to a Swarm config, where every
scaler and `foresail revert` can find it. A rollback that then undoes only the scale is completed.
"""

import base64
import json
import math
import time
from typing import Any

from foresail.errors import ForesailError
from foresail.scaler.engine import Engine
from foresail.scaler.execute.swarm import specs
from foresail.scaler.execute.swarm.tasks import RECENT_S

FORMAT = 1


class Rollbacks:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # The spec that a rollback would now restore, where that is only an earlier count.
        self._decoy: tuple[str, int] | None = None
        self._watched: tuple[str, float] = ("", -math.inf)  # a revision, and until when

    def keep(self, service: Any) -> None:
        """Call before scaling."""
        # After a rollback, the previous spec is the bad one.
        if (spec := _deployed_before(service)) and not _rolled_back(service):
            kept = {"format": FORMAT, "before": specs.revision(service["Spec"]), "spec": spec}
            config = {
                "Name": _name(service),
                "Labels": {"foresail.service": service["Spec"]["Name"]},
                "Data": base64.b64encode(json.dumps(kept).encode()).decode(),
            }
            self._engine.delete(f"configs/{_name(service)}")
            self._engine.post("configs/create", config)

    def scaled(self, service: Any) -> None:
        """Call after scaling, with the service as it was before."""
        spec = service["Spec"]
        self._decoy = specs.revision(spec), specs.count(spec)
        update = spec.get("UpdateConfig", {})
        if specs.update_state(service) == "updating" and update.get("FailureAction") == "rollback":
            # Swarm now forgets the tasks that it had updated, and would miss their failing.
            until_s = time.monotonic() + update.get("Monitor", 0) / 1e9 + RECENT_S
            self._watched = specs.revision(spec), until_s

    def previous(self, service: Any) -> Any:
        """The spec of the deploy before this one, or None."""
        if spec := _deployed_before(service):
            return spec
        if config := self._engine.find(f"configs/{_name(service)}"):
            kept = json.loads(base64.b64decode(config["Spec"]["Data"]))
            if kept["format"] != FORMAT:
                raise ForesailError(f"The config {_name(service)} is a newer Foresail's. Upgrade.")
            if kept["before"] == specs.revision(service["Spec"]):
                return kept["spec"]
        return None

    def spoilt(self, service: Any, crashing: bool) -> bool:
        """Whether a rollback is due that our scaling has kept Swarm from making."""
        spec, before = service["Spec"], service.get("PreviousSpec")
        revision, (watched, until_s) = specs.revision(spec), self._watched
        undone = _rolled_back(service) and self._decoy == (revision, specs.count(spec))
        missed = crashing and revision == watched and time.monotonic() < until_s
        if (undone or missed) and not _deployed_before(service) and self.previous(service):
            return True
        self._decoy = None
        if before and not _deployed_before(service) and specs.count(before) != specs.count(spec):
            self._decoy = revision, specs.count(before)
        return False


def _name(service: Any) -> str:
    return f"foresail-previous-{service['ID']}"


def _rolled_back(service: Any) -> bool:
    return specs.update_state(service).startswith("rollback")


def _deployed_before(service: Any) -> Any:
    """Swarm's own previous spec, unless it differs only in the count."""
    before = service.get("PreviousSpec")
    return before if before and specs.revision(before) != specs.revision(service["Spec"]) else None
