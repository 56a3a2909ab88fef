"""The scaler's read-only HTTP API."""

import hmac
import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from foresail.config import Config
from foresail.errors import ForesailError
from foresail.scaler.journal import Journal
from foresail.scaler.loop import ServiceLoop

PAGE_STEPS = 20_000


class Api(ThreadingHTTPServer):
    def __init__(self, config: Config, loops: dict[str, ServiceLoop], journal: Journal) -> None:
        self.loops, self.journal, self.token = loops, journal, config.token
        try:
            super().__init__(config.address, Handler)
        except OSError as error:
            raise ForesailError(f"Cannot listen on {config.listen}: {error.strerror}.") from None


class Handler(BaseHTTPRequestHandler):
    server: Api
    timeout = 10

    def do_GET(self) -> None:
        try:
            status, reply = self._answer()
        except ForesailError as error:
            status, reply = HTTPStatus.SERVICE_UNAVAILABLE, {"error": str(error)}
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _answer(self) -> tuple[HTTPStatus, object]:
        url, loops = urlsplit(self.path), self.server.loops
        if url.path == "/healthz":
            return HTTPStatus.OK, {"status": "ok"}
        if not self._authorised():
            return HTTPStatus.UNAUTHORIZED, {"error": "the token is missing or wrong"}
        if url.path == "/api/services":
            return HTTPStatus.OK, {name: _latest(loop) for name, loop in loops.items()}
        match = re.fullmatch("/api/services/([^/]+)/steps", url.path)
        if not match or match[1] not in loops:
            return HTTPStatus.NOT_FOUND, {"error": "no such service or path"}
        since = dict(parse_qsl(url.query)).get("since", "0")
        if not re.fullmatch("-?[0-9]{1,12}", since):
            return HTTPStatus.BAD_REQUEST, {"error": "`since` is in whole seconds since 1970"}
        step_s = loops[match[1]].settings.step_s
        steps = self.server.journal.steps(match[1], step_s, int(since), PAGE_STEPS)
        return HTTPStatus.OK, {"step_s": step_s, "steps": [_fields(asdict(step)) for step in steps]}

    def _authorised(self) -> bool:
        if not self.server.token:
            return True
        expected = f"Bearer {self.server.token.get_secret_value()}"
        return hmac.compare_digest(
            self.headers.get("Authorization", "").encode(), expected.encode()
        )

    def log_message(self, format: str, *args: Any) -> None:
        """The log is for decisions."""


def _latest(loop: ServiceLoop) -> dict[str, object] | None:
    decision = loop.decision
    return _fields(decision.record) if decision else None


def _fields(record: Mapping[str, object]) -> dict[str, object]:
    """JSON has no NaN, so unknown is null."""
    return {
        key: None if isinstance(value, float) and math.isnan(value) else value
        for key, value in record.items()
    }
