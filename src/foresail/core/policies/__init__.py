"""Ways to turn an outlook into a proposed count."""

from typing import Protocol

from foresail.core.decision import Advice, Outlook
from foresail.core.policies.foresail import Foresail
from foresail.core.policies.hpa import Hpa
from foresail.core.policies.paper import Paper
from foresail.core.reasons import Reason
from foresail.core.settings import PolicyName, Settings


class Policy(Protocol):
    @property
    def guarded(self) -> bool:
        """Whether the rules for CPU, a collapse and a short memory apply: not to a yardstick."""

    def propose(
        self, settings: Settings, advice: Advice, outlook: Outlook, replicas: int, now_s: float
    ) -> tuple[int, Reason, Advice]:
        """Called only while demand is known."""


POLICIES: dict[PolicyName, Policy] = {"foresail": Foresail(), "hpa": Hpa(), "paper": Paper()}
