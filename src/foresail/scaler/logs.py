"""The scaler's log: a line an event, with its `extra` fields after the sentence."""

import logging
import time
from typing import TextIO

BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class Lines(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802 - the base's name
        fields = (f"{key}={value}" for key, value in vars(record).items() if key not in BUILT_IN)
        return " ".join([super().formatMessage(record), *fields])


def configure(file: TextIO | None = None) -> None:
    handler = logging.StreamHandler(file)
    handler.setFormatter(Lines("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    # Ours alone: httpx would log each address, and a stats page's password with it.
    logger = logging.getLogger("foresail")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    # A line that a full disk refuses is dropped, not reported to the same disk.
    logging.raiseExceptions = False
