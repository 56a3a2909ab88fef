"""Reading a Swarm service as the API gives it."""

import hashlib
import json
from typing import Any


def count(spec: Any) -> int:
    return int(spec["Mode"]["Replicated"]["Replicas"])


def with_count(spec: Any, replicas: int) -> Any:
    return spec | {"Mode": {"Replicated": {"Replicas": replicas}}}


def revision(spec: Any) -> str:
    """The same for two specs that differ only in their count."""
    text = json.dumps(_without_blanks(spec | {"Mode": None}), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def update_state(service: Any) -> str:
    return str(service.get("UpdateStatus", {}).get("State", ""))


def rolled_back(service: Any) -> bool:
    return update_state(service).startswith("rollback")


def deployed_before(service: Any) -> Any:
    """Swarm's own previous spec, unless it differs only in the count."""
    before = service.get("PreviousSpec")
    return before if before and revision(before) != revision(service["Spec"]) else None


def _without_blanks(node: Any) -> Any:
    # `docker service update` adds empty sections, whatever it was asked to change.
    if not isinstance(node, dict):
        return node
    return {key: kept for key, value in node.items() if (kept := _without_blanks(value))}
