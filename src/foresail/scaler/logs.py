import sys
from contextlib import suppress
from typing import TextIO

import structlog


class Lines:
    """A log that cannot be written, as on a full disk, must not end the job that writes it."""

    def __init__(self, file: TextIO) -> None:
        self._logger = structlog.WriteLogger(file)

    def info(self, line: str) -> None:
        with suppress(OSError):
            self._logger.info(line)

    warning = info


def configure(file: TextIO | None = None) -> None:
    file = file or sys.stderr
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%Y-%m-%dT%H:%M:%SZ", utc=True),
            # The default traceback shows local variables, secrets among them.
            structlog.dev.ConsoleRenderer(
                colors=file.isatty(), exception_formatter=structlog.dev.plain_traceback
            ),
        ],
        logger_factory=lambda: Lines(file),
    )
