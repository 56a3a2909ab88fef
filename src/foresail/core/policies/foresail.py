"""The default policy: stay between the calibrated forecast's two levels."""

from foresail.core.decision import Advice, Outlook
from foresail.core.reasons import Reason
from foresail.core.settings import Settings


class Foresail:
    guarded = True

    def propose(
        self, settings: Settings, advice: Advice, outlook: Outlook, replicas: int, now_s: float
    ) -> tuple[int, Reason, Advice]:
        if replicas < outlook.scale_out_to:
            return outlook.scale_out_to, Reason.FORECAST_UP, advice
        if replicas > outlook.scale_in_to:
            return outlook.scale_in_to, Reason.FORECAST_DOWN, advice
        return replicas, Reason.STEADY, advice
