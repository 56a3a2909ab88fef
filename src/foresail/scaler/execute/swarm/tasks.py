"""What a service's tasks say about it. The list includes those that have ended."""

from collections import Counter
from datetime import datetime
from typing import Any

from foresail.core.decision import Trouble
from foresail.core.reasons import Reason

RECENT_S = 60


def ready(tasks: list[Any]) -> tuple[str, ...]:
    return tuple(
        task["Status"]["ContainerStatus"]["ContainerID"]
        for task in tasks
        if task["DesiredState"] == task["Status"]["State"] == "running"
    )


def unplaceable(tasks: list[Any]) -> Trouble | None:
    errors = [
        task["Status"]["Err"]
        for task in tasks
        if task["DesiredState"] == "running"
        and task["Status"]["State"] == "pending"
        and "Err" in task["Status"]
    ]
    if not errors:
        return None
    return Trouble(Reason.UNPLACEABLE, f"Swarm cannot place {len(errors)} of them: {errors[0]}")


def crashing(tasks: list[Any], spec: Any, now_s: float) -> Trouble | None:
    """A slot whose present spec has lately failed twice, or has failed and been given up."""
    tended = {task["Slot"] for task in tasks if task["DesiredState"] in ("ready", "running")}
    failed = [
        task
        for task in tasks
        if task["Status"]["State"] in ("failed", "rejected")
        and task["Spec"]["ContainerSpec"] == spec["TaskTemplate"]["ContainerSpec"]
    ]
    recent = Counter(task["Slot"] for task in failed if now_s - _time_s(task) < RECENT_S)
    short = len(tended) < spec["Mode"]["Replicated"]["Replicas"]
    bad = [
        task for task in failed if (recent[task["Slot"]] > 1 if task["Slot"] in tended else short)
    ]
    if not bad:
        return None
    error = max(bad, key=_time_s)["Status"].get("Err", "no reason is given")
    return Trouble(Reason.CRASHING, f"tasks keep failing: {error}")


def _time_s(task: Any) -> float:
    return datetime.fromisoformat(task["Status"]["Timestamp"]).timestamp()
