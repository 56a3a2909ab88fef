"""Wires a config into a running scaler."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

from foresail.config import Config, Service
from foresail.scaler import watcher
from foresail.scaler.api import Api
from foresail.scaler.execute import DryRun, Executor, Target
from foresail.scaler.execute.swarm import SwarmTarget
from foresail.scaler.jobs import Clock, Job
from foresail.scaler.journal import Journal
from foresail.scaler.loop import ServiceLoop
from foresail.scaler.monitor import Collector, Source
from foresail.scaler.monitor.haproxy import HaproxySource
from foresail.scaler.monitor.meter import Meter
from foresail.scaler.registry import RegistryReader

FLUSH_PERIOD_S = 1

log = structlog.get_logger()


class Scaler:
    def __init__(
        self,
        config: Config,
        clock: Clock,
        *,
        dry_run: bool = False,
        source_for: Callable[[str], Source] = HaproxySource,
        target_for: Callable[[str], Target] = SwarmTarget,
    ) -> None:
        self._config, self._clock = config, clock
        self._source_for, self._target_for = source_for, target_for
        self._registry = RegistryReader(str(config.registry)) if config.registry else None
        self._collectors: dict[str, tuple[Collector, Job]] = {}
        self._journal = Journal(config.data / "journal.sqlite", clock, dry_run)
        self.loops: dict[str, ServiceLoop] = {}
        self.watches: list[Job] = []
        self.ticks: list[Job] = []
        self.syncs: list[Job] = []
        self.flush = Job("journal", FLUSH_PERIOD_S, self._journal.flush)
        for name, service in config.services.items():
            self._add(name, service)

    def _add(self, name: str, service: Service) -> None:
        settings, haproxy = service.settings, service.demand.haproxy
        # Often enough that a step is mostly seen even if the tick misses the latest poll.
        poll_s = min(service.tick, service.step / 4)
        collectors = [self._collector(str(url), poll_s) for url in haproxy.url]
        meter = Meter(collectors, haproxy.frontend, settings.step_s, service.tick)

        target = self._target_for(service.target.swarm.service)
        executor = Executor(DryRun(target) if self._journal.dry_run else target, self._clock)
        sync = Job(f"{name} target", service.tick, executor.sync)
        self.syncs.append(sync)

        loop = ServiceLoop(name, settings, meter, executor, sync.wake, self._journal, self._clock)
        self.loops[name] = loop
        self.ticks.append(Job(f"{name} tick", service.tick, loop.tick))

        if self._registry:
            model, cache = self._config.model_name(name), self._config.data / "models"
            models = watcher.ModelWatcher(self._registry, model, loop, cache)
            models.restore()
            self.watches.append(Job(f"{name} model", watcher.PERIOD_S, models.check))
        else:
            log.info("The config names no registry, so scaling is reactive.", service=name)

    def _collector(self, url: str, period_s: float) -> Collector:
        """Services share a proxy's collector, which polls for the fastest of them."""
        if url not in self._collectors:
            collector = Collector(self._source_for(url), self._clock)
            self._collectors[url] = collector, Job("demand", period_s, collector.poll)
        collector, poll = self._collectors[url]
        poll.period_s = min(poll.period_s, period_s)
        return collector

    @property
    def polls(self) -> list[Job]:
        return [poll for _, poll in self._collectors.values()]

    @contextmanager
    def serving(self) -> Iterator[None]:
        with Api(self._config, self.loops, self._journal) as api:
            threading.Thread(target=api.serve_forever, args=(0.1,), daemon=True).start()
            try:
                yield
            finally:
                api.shutdown()

    def run(self, stop: threading.Event) -> None:
        """Run every job in a thread of its own until `stop` is set."""
        with self.serving():
            log.info(f"Listening on {self._config.listen}.")
            for job in (*self.polls, *self.syncs, *self.watches, *self.ticks):
                # Ticks come just after polls, so that they act on fresh numbers.
                phase_s = min(job.period_s / 4, 0.25) if job in self.ticks else 0
                threading.Thread(target=job.run_until, args=(stop, phase_s), daemon=True).start()
            self.flush.run_until(stop)
            self.flush.run_once()

    def tick_in_order(self) -> None:
        """One tick without threads, for a clock that the caller moves."""
        for job in (*self.polls, *self.syncs, *self.ticks, *self.syncs):
            job.run_once()
