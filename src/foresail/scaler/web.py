"""Serving JSON behind a token, for the scaler and the agent."""

import hmac
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from foresail.errors import ForesailError

MAX_BYTES = 1_000_000


class Request(NamedTuple):
    path: str
    query: dict[str, str]
    body: bytes


Reply = tuple[HTTPStatus, object]
Routes = Callable[[Request], Reply]


@contextmanager
def serving(address: tuple[str, int], token: str | None, routes: Routes) -> Iterator[None]:
    try:
        server = Server(address, Handler)
    except OSError as error:
        raise ForesailError(
            f"Cannot listen on {address[0]}:{address[1]}: {error.strerror}."
        ) from None
    server.token, server.routes = token, routes
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class Server(ThreadingHTTPServer):
    token: str | None
    routes: Routes


class Handler(BaseHTTPRequestHandler):
    server: Server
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

    def do_POST(self) -> None:
        self.do_GET()

    def _answer(self) -> Reply:
        url, length = urlsplit(self.path), self.headers.get("Content-Length", "0")
        if url.path == "/healthz":
            return HTTPStatus.OK, {"status": "ok"}
        if not length.isdecimal() or int(length[:12]) > MAX_BYTES:
            return HTTPStatus.BAD_REQUEST, {"error": f"a body is at most {MAX_BYTES:,} bytes"}
        body = self.rfile.read(int(length))
        if not self._authorised():
            return HTTPStatus.UNAUTHORIZED, {"error": "the token is missing or wrong"}
        return self.server.routes(Request(url.path, dict(parse_qsl(url.query)), body))

    def _authorised(self) -> bool:
        given = self.headers.get("Authorization", "").encode()
        token = self.server.token
        return not token or hmac.compare_digest(given, f"Bearer {token}".encode())

    def log_message(self, format: str, *args: Any) -> None:
        """The log is for decisions."""
