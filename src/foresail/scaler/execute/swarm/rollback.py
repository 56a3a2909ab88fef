"""Notices a rollback that our scaling has spoilt: Swarm takes every scale for a deploy."""

from typing import Any

from foresail.scaler.execute.swarm import specs, tasks

DEFAULT_MONITOR_NS = 5e9


class Rollbacks:
    def __init__(self) -> None:
        self.revision = ""
        self._scale: tuple[int, int] | None = None  # ours, while it is the last change
        self._rollout: str | None = None  # when the one that we interrupted began

    def scaled(self, service: Any, count: int) -> None:
        """Call after scaling, with the service as it was before."""
        spec = service["Spec"]
        if self.revision != specs.revision(spec):
            self.revision, self._rollout = specs.revision(spec), None
        self._scale = specs.count(spec), count
        undoes = spec.get("UpdateConfig", {}).get("FailureAction") == "rollback"
        if undoes and specs.update_state(service) == "updating":
            self._rollout = self._rollout or service["UpdateStatus"]["StartedAt"]

    def forget(self) -> None:
        self._scale = self._rollout = None

    def due(self, service: Any, listed: list[Any], now_s: float) -> int | None:
        """The count at which to roll back, if Swarm should have done so and cannot."""
        spec = service["Spec"]
        count = specs.count(spec)
        if self.revision != specs.revision(spec):
            self.forget()
        if self._scale:
            before, after = self._scale
            if specs.rolled_back(service) and count == before:
                return after
            if count != after:  # a rollback would now undo someone else's scale, as they expect
                self._scale = None
        if self._rollout and count:
            # Swarm watches only the tasks that it has yet to replace, so we watch them all.
            update = spec["UpdateConfig"]
            failed = tasks.failed_slots(listed, spec, since=self._rollout)
            if len(failed) > update.get("MaxFailureRatio", 0) * count:
                return count
            settled_s = now_s - update.get("Monitor", DEFAULT_MONITOR_NS) / 1e9
            if tasks.running_since(listed, spec, settled_s) >= count:
                self._rollout = None
        return None
