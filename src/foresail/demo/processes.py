"""Child processes that end when we do."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

import psutil

from foresail.errors import ForesailError

GRACE_S = 5
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Processes:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._started: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, words: list[str], env: Mapping[str, str]) -> None:
        """Start `python -m WORDS`, with its output in NAME.log."""
        with (self.folder / f"{name}.log").open("ab") as log:
            self._started[name] = subprocess.Popen(
                [sys.executable, "-m", *words],
                env=env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C comes to us alone, and we end things in order
            )

    def run(self, name: str, words: list[str], env: Mapping[str, str]) -> None:
        self.start(name, words, env)
        if self._started[name].wait():
            raise ForesailError(f"{name} failed. See {self.folder / name}.log.")
        del self._started[name]

    def wait_for(self, what: str, ready: Callable[[], object], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise ForesailError(f"Gave up waiting for {what}. See the logs in {self.folder}.")
            time.sleep(0.5)

    def check(self) -> None:
        for name, process in self._started.items():
            if process.poll() is not None:
                raise ForesailError(f"{name} stopped. See {self.folder / name}.log.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A second Ctrl-C must not cut the clean-up short.
        handlers = {each: signal.signal(each, signal.SIG_IGN) for each in ENDING_SIGNALS}
        sessions = {process.pid for process in self._started.values()}
        ending = signal.SIGTERM
        while family := _family(sessions):
            for process in family:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(ending)
            deadline = time.monotonic() + GRACE_S
            while _family(sessions) and time.monotonic() < deadline:
                time.sleep(0.1)
            ending = signal.SIGKILL
        for started in self._started.values():
            started.wait()
        for each, handler in handlers.items():
            signal.signal(each, handler)


def _family(sessions: set[int]) -> set[psutil.Process]:
    """The living members of these sessions. Sessions that they began are added to the set."""
    family = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getsid(process.pid) in sessions and process.status() != psutil.STATUS_ZOMBIE:
                family.add(process)
                sessions |= {os.getsid(child.pid) for child in process.children()}
    return family
