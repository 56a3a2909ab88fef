"""The spec of the deploy before this one. Swarm forgets it at a scale, so a config keeps it."""

import base64
import json
from typing import Any

from foresail.errors import ForesailError
from foresail.scaler.engine import Engine
from foresail.scaler.execute.swarm import specs

FORMAT = 1
STACK = "com.docker.stack.namespace"


def keep(engine: Engine, service: Any) -> None:
    """Call while Swarm still has it."""
    if spec := specs.deployed_before(service):
        kept = _read(engine, service)
        if specs.rolled_back(service):
            forget(engine, service, service["Spec"])
        elif kept is None or kept["spec"] not in (None, spec):
            _write(engine, service, service["Spec"], spec)


def forget(engine: Engine, service: Any, restored: Any) -> None:
    """What came before a restored spec is the bad one, which nothing should bring back."""
    _write(engine, service, restored, None)


def previous(engine: Engine, service: Any) -> Any:
    kept, swarms = _read(engine, service), specs.deployed_before(service)
    name = service["Spec"]["Name"]
    if (kept and kept["spec"] is None) or (swarms and specs.rolled_back(service)):
        raise ForesailError(f"{name} has been rolled back already. To go further, deploy.")
    if not swarms and not kept:
        raise ForesailError(f"Neither Swarm nor Foresail has an earlier spec of {name}.")
    return swarms or kept["spec"]


def _name(service: Any) -> str:
    return f"foresail-previous-{service['ID']}"


def _read(engine: Engine, service: Any) -> Any:
    """None unless it is about the service's present spec."""
    if not (config := engine.find(f"configs/{_name(service)}")):
        return None
    kept = json.loads(base64.b64decode(config["Spec"]["Data"]))
    usable = kept["format"] == FORMAT and kept["before"] == specs.revision(service["Spec"])
    return kept if usable else None


def _write(engine: Engine, service: Any, present: Any, spec: Any) -> None:
    kept = {"format": FORMAT, "before": specs.revision(present), "spec": spec}
    # The stack's label has `docker stack rm` remove it, and the environment in it, too.
    labels = {key: value for key, value in present["Labels"].items() if key == STACK}
    config = {
        "Name": _name(service),
        "Labels": labels | {"foresail.service": present["Name"]},
        "Data": base64.b64encode(json.dumps(kept).encode()).decode(),
    }
    engine.delete(f"configs/{_name(service)}")
    engine.post("configs/create", config)
