"""Open-loop HTTP load: each request leaves on time, however slow the answers are."""

import argparse
import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

TIMEOUT_S = 10
SLICE_S = 0.005


class Reply(NamedTuple):
    due_s: float  # since the load began
    latency_s: float  # from when it was due, so a generator that lags hides nothing
    status: int  # 0 for no answer


async def get(url: str) -> int:
    parts = urlsplit(url)
    request = f"GET {parts.path or '/'} HTTP/1.1\r\nHost: {parts.netloc}\r\nConnection: close"
    try:
        async with asyncio.timeout(TIMEOUT_S):
            reader, writer = await asyncio.open_connection(parts.hostname, parts.port or 80)
            try:
                writer.write(f"{request}\r\n\r\n".encode())
                return int((await reader.read()).split()[1])
            finally:
                writer.close()
    except (OSError, IndexError, ValueError):
        return 0


async def send(
    url: str, rate: Callable[[float], float | None], seconds: float, note: Callable[[Reply], None]
) -> None:
    """Send `rate(elapsed)` evenly spaced requests a second, until it is None or time is up."""
    began_s = time.monotonic()

    async def one(due_s: float) -> None:
        status = await get(url)
        note(Reply(due_s, time.monotonic() - began_s - due_s, status))

    due_s = owed = 0.0
    async with asyncio.TaskGroup() as requests:
        while due_s < seconds and (rps := rate(due_s)) is not None:
            due_s += SLICE_S
            count, owed = divmod(owed + rps * SLICE_S, 1)
            await asyncio.sleep(began_s + due_s - time.monotonic())
            for _ in range(int(count)):
                requests.create_task(one(due_s))


def main() -> None:
    parser = argparse.ArgumentParser(description="Send waves of requests to a site of your own.")
    parser.add_argument("url")
    parser.add_argument("--low", type=float, default=20, help="requests a second between waves")
    parser.add_argument("--high", type=float, default=150, help="requests a second at a crest")
    parser.add_argument("--period", type=float, default=1200, help="seconds from crest to crest")
    parser.add_argument("--seconds", type=float, default=3600, help="when to stop")
    options = parser.parse_args()

    def rate(elapsed_s: float) -> float:
        swell = math.sin(math.pi * elapsed_s / options.period) ** 2
        return float(options.low + (options.high - options.low) * swell)

    statuses: Counter[int] = Counter()

    def note(reply: Reply) -> None:
        statuses[reply.status] += 1
        if statuses.total() % 1000 == 0:
            print(f"{rate(reply.due_s):.0f} req/s; by status so far: {dict(statuses)}", flush=True)

    asyncio.run(send(options.url, rate, options.seconds, note))
    print(f"Requests by status, with 0 for no answer: {dict(statuses)}")


if __name__ == "__main__":
    main()
