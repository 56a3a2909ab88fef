"""The gradually decreasing strategy of Imdoukh, Ahmad and Alfailakawi. It adds no headroom."""

import math
from dataclasses import dataclass

from foresail.core.decision import Advice, Outlook
from foresail.core.reasons import Reason
from foresail.core.settings import Settings


@dataclass(frozen=True)
class Paper:
    cooldown_s: float = 10
    scale_down_ratio: float = 0.4
    guarded = False

    def propose(
        self, settings: Settings, advice: Advice, outlook: Outlook, replicas: int, now_s: float
    ) -> tuple[int, Reason, Advice]:
        need = settings.replicas_for(outlook.ahead_rps)
        if need == replicas:
            return replicas, Reason.POINT_FORECAST, advice
        if need < replicas:
            if advice and now_s - advice[0][0] < self.cooldown_s:
                return replicas, Reason.COOLDOWN, advice
            # As published, this stalls one above the need: 20, 11, 8, 7, 6, 6 for a need of 5.
            need = replicas - math.floor((replicas - need) * (1 - self.scale_down_ratio))
        return need, Reason.POINT_FORECAST, ((now_s, need),)
