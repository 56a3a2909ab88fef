"""Which containers have been told to stop. Until they end, the engine lists them as running."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import structlog

from foresail.errors import ForesailError
from foresail.scaler.engine import Engine

# Not every signal: HUP and USR2 ask for a reload.
ENDING = {str(each.value) for each in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)}
# A container that still runs by then was signalled, but not stopped.
FORGET_S = 300

log = structlog.get_logger()


class Stops:
    def __init__(self, engine: Engine, labels: list[str]) -> None:
        self._engine, self._labels = engine, labels
        self._told_s: dict[str, float] = {}
        self._listener: threading.Thread | None = None

    def told(self) -> set[str]:
        """Others' stops count too, or the scaler would refill what `compose down` is emptying."""
        if not (self._listener and self._listener.is_alive()):
            events = self._engine.events(
                type=["container"], event=["kill", "start", "destroy"], label=self._labels
            )
            self._listener = threading.Thread(target=self._listen, args=(events,), daemon=True)
            self._listener.start()
        since_s = time.monotonic() - FORGET_S
        return {container for container, at_s in self._told_s.copy().items() if at_s > since_s}

    def remove(self, container: str) -> None:
        """In a thread, as draining takes the container's whole grace period."""
        self._told_s[container] = time.monotonic()
        threading.Thread(target=self._remove, args=(container,), daemon=True).start()

    def _remove(self, container: str) -> None:
        try:
            self._engine.post(f"containers/{container}/stop", wait_s=FORGET_S)
            self._engine.delete(f"containers/{container}")  # its volumes stay, as with Compose
        except ForesailError as error:
            self._told_s.pop(container, None)
            log.warning(f"Cannot remove the container {container[:12]}. {error}")

    def _listen(self, events: Iterator[Any]) -> None:
        with suppress(OSError):  # the next look subscribes again
            for event in events:
                container = event["Actor"]["ID"]
                if event["Action"] != "kill":
                    self._told_s.pop(container, None)
                elif event["Actor"]["Attributes"]["signal"] in ENDING:
                    self._told_s[container] = time.monotonic()
