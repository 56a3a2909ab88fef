"""The Kubernetes HPA's documented rule, without its limit on growth: the yardstick."""

from dataclasses import dataclass

from foresail.core.decision import Advice, Outlook
from foresail.core.reasons import Reason
from foresail.core.settings import Settings


@dataclass(frozen=True)
class Hpa:
    target: float = 0.7
    tolerance: float = 0.1
    stabilisation_s: float = 300
    guarded = False

    def propose(
        self, settings: Settings, advice: Advice, outlook: Outlook, replicas: int, now_s: float
    ) -> tuple[int, Reason, Advice]:
        wanted_rps = outlook.last_rps / self.target
        capacity_rps = replicas * settings.replica_rps
        near_enough = abs(wanted_rps - capacity_rps) <= self.tolerance * capacity_rps
        count = replicas if near_enough else settings.replicas_for(wanted_rps)
        # Only advice above today's can still hold the count up, which keeps the list short.
        since_s = now_s - self.stabilisation_s
        advice = (*[old for old in advice if old[0] > since_s and old[1] > count], (now_s, count))
        return max(count, min(replicas, advice[0][1])), Reason.UTILISATION, advice
