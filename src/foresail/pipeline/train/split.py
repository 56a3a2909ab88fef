"""Which steps are for fitting, for choosing, and for the gate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foresail.core.series import DAY_S, Ints, Series

SHARE = 0.15
LIMITS_S = (DAY_S // 2, 7 * DAY_S)


@dataclass(frozen=True)
class Split:
    history: Series
    validation_s: int
    gate_s: int

    @classmethod
    def of(cls, history: Series) -> Self:
        span_s = history.end_s - history.start_s
        # Counted in known steps, so that an outage at the end cannot leave the gate empty.
        known = history.times[np.isfinite(history.mean)]
        held = max(1, round(len(known) * np.clip(SHARE * span_s, *LIMITS_S) / span_s))
        return cls(history, int(known[-2 * held]), int(known[-held]))

    @property
    def for_fitting(self) -> tuple[Series, Ints]:
        return self._part(self.history.start_s, self.validation_s)

    @property
    def for_validation(self) -> tuple[Series, Ints]:
        return self._part(self.validation_s, self.gate_s)

    def _part(self, start_s: int, end_s: int) -> tuple[Series, Ints]:
        """History cut at the part's end, so no target looks past it, and its usable rows."""
        history = self.history.between(self.history.start_s, end_s)
        rows = np.arange(max(1, history.row_of(start_s)), len(history))
        return history, rows[np.isfinite(history.mean[rows] + history.mean[rows - 1])]
