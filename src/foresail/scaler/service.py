"""One service's parts, and the jobs that drive them."""

from dataclasses import dataclass

from foresail.scaler.execute import Executor
from foresail.scaler.jobs import Job
from foresail.scaler.loop import ServiceLoop
from foresail.scaler.monitor.usage import UsageMonitor


@dataclass(frozen=True)
class Running:
    loop: ServiceLoop
    executor: Executor
    usage: UsageMonitor
    polls: list[Job]  # shared with the other services behind the same proxies
    sync: Job
    tick: Job
    measure: Job
    watch: Job
    flush: Job  # shared with every service

    @property
    def jobs(self) -> list[Job]:
        return [*self.polls, self.sync, self.tick, self.measure, self.watch, self.flush]
