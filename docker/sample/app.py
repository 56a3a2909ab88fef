"""A web service with a real capacity and a real start-up time, for trying Foresail on."""

import asyncio
import os
import signal
import time

CAPACITY_RPS = float(os.getenv("CAPACITY_RPS", "25"))
STARTUP_S = float(os.getenv("STARTUP_S", "10"))
CPU_MS = float(os.getenv("CPU_MS", "0"))  # burnt by each request, to imitate a slow release
PORT, WORKERS = 8000, 2
# Longer than the proxy takes to see a failing health check.
DRAIN_S = float(os.getenv("DRAIN_S", "3"))


class App:
    def __init__(self) -> None:
        self.draining = asyncio.Event()
        self.in_flight = 0
        self._workers = asyncio.Semaphore(WORKERS)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.in_flight += 1
        try:
            status = await self._answer(await reader.readuntil(b"\r\n\r\n"))
            writer.write(b"HTTP/1.1 %b\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status)
            await writer.drain()
        except (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            pass  # the client left, or does not speak HTTP
        finally:
            self.in_flight -= 1
            writer.close()

    async def _answer(self, request: bytes) -> bytes:
        if request.startswith(b"GET /health "):
            return b"503 Draining" if self.draining.is_set() else b"200 OK"
        async with self._workers:
            until_s = time.process_time() + CPU_MS / 1000
            while time.process_time() < until_s:
                pass
            await asyncio.sleep(WORKERS / CAPACITY_RPS)
        return b"200 OK"


async def main() -> None:
    app = App()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, app.draining.set)
    try:
        await asyncio.wait_for(app.draining.wait(), STARTUP_S)
    except TimeoutError:
        server = await asyncio.start_server(app.serve, "0.0.0.0", PORT)
        await app.draining.wait()
        await asyncio.sleep(DRAIN_S)
        server.close()
        while app.in_flight:
            await asyncio.sleep(0.05)


if __name__ == "__main__":
    asyncio.run(main())
