"""Runs the demo as a terminal would, and keeps track of every process that it starts."""

import contextlib
import subprocess

import psutil

from support import eventually


class Demo:
    def __init__(self, command, folder):
        self.log = folder / "terminal.txt"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        self.seen = set()

    def watch(self, until):
        def look():
            with contextlib.suppress(psutil.NoSuchProcess):
                self.seen |= set(psutil.Process(self.process.pid).children(recursive=True))
            return self.process.poll() is not None or until(self.log.read_text())

        eventually(look, timeout_s=900)
        return self.log.read_text()

    def finish(self):
        return self.watch(lambda _: False)

    def left_behind(self):
        assert len(self.seen) >= 4
        return [each for each in self.seen if each.is_running() and each.status() != "zombie"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
