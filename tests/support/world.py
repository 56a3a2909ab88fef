"""A whole scaler between fake proxies and a fake Swarm, on a clock that tests move."""

from foresail.errors import ForesailError
from foresail.scaler.app import Scaler
from foresail.scaler.execute import Deployment
from foresail.scaler.monitor import Counters
from support import MONDAY


class Proxy:
    def __init__(self):
        self.total, self.up = 0.0, True

    def read(self):
        if not self.up:
            raise ForesailError("the proxy is down")
        return {"frontend web": Counters(self.total)}


class World:
    def __init__(self, config, replicas=5, now_s=MONDAY, dry_run=False):
        self.config, self.now_s, self.dry_run = config, float(now_s), dry_run
        self.replicas, self.rolling_out, self.swarm_up = replicas, False, True
        self.proxies = {str(url): Proxy() for url in config.service("web").demand.haproxy.url}
        self.counts, self.revision = [], "first"
        self.restart()

    def restart(self):
        self.scaler = Scaler(
            self.config,
            lambda: self.now_s,
            dry_run=self.dry_run,
            source_for=self.proxies.get,
            target_for=lambda _: (self, None),
        )
        self.web = self.scaler.services["web"]
        self.web.watch.run_once()
        self.scaler.tick_in_order()

    def observe(self):
        if not self.swarm_up:
            raise ForesailError("Docker is down")
        return Deployment(self.replicas, self.rolling_out, self.revision)

    def scale(self, seen, count):
        self.replicas = count

    def run(self, seconds, rps):
        """Let traffic arrive, shared evenly by the proxies, and return the last decision."""
        tick_s = self.config.service("web").tick
        for _ in range(round(seconds / tick_s)):
            self.now_s += tick_s
            for proxy in self.proxies.values():
                proxy.total += rps * tick_s / len(self.proxies)
            self.scaler.tick_in_order()
            assert self.web.tick.trouble is None
            self.counts.append(self.replicas)
        self.scaler.flush.run_once()
        return self.web.loop.decision

    def check_registry(self):
        self.web.watch.run_once()
        return self.web.watch.trouble
