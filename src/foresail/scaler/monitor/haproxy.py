"""Arrivals from HAProxy's stats page. Frontends count arrivals; backends only completions."""

import csv

import httpx

from foresail.errors import ForesailError

TIMEOUT_S = 2


class HaproxySource:
    def __init__(self, url: str) -> None:
        self._url = httpx.URL(url if url.endswith(";csv") else f"{url};csv")
        # After a reload, a kept connection would go on reading the old process.
        self._client = httpx.Client(timeout=TIMEOUT_S, headers={"Connection": "close"})

    def __str__(self) -> str:
        # Not the whole address, which may carry the page's password.
        return f"HAProxy at {self._url.netloc.decode()}"

    def read(self) -> dict[str, float]:
        try:
            reply = self._client.get(self._url)
        except httpx.HTTPError as error:
            raise ForesailError(f"{self} does not answer: {error}.") from None
        if reply.status_code != 200 or not reply.text.startswith("# pxname"):
            raise ForesailError(
                f"{self} answered {reply.status_code} without statistics. "
                "The url must be its `stats uri`, with any `stats auth` as user:password@."
            )
        return {
            row["# pxname"]: float(row["req_tot"])
            for row in csv.DictReader(reply.text.splitlines())
            # A TCP frontend reports zero requests however busy it is.
            if row["svname"] == "FRONTEND" and row["mode"] == "http"
        }
