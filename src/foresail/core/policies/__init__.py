"""Ways to turn an outlook into a proposed count."""

from typing import Protocol

from foresail.core.decision import Advice, Outlook, Reason
from foresail.core.policies.foresail import Foresail
from foresail.core.policies.hpa import Hpa
from foresail.core.policies.paper import Paper
from foresail.core.settings import PolicyName, Settings


class Policy(Protocol):
    def propose(
        self, settings: Settings, advice: Advice, outlook: Outlook, replicas: int, now_s: float
    ) -> tuple[int, Reason, Advice]:
        """Called only while demand is known."""


POLICIES: dict[PolicyName, Policy] = {"foresail": Foresail(), "hpa": Hpa(), "paper": Paper()}
