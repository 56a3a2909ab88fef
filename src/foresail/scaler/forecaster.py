"""One service's recent history, and the outlook that its model gives on it."""

import math
from collections import deque
from collections.abc import Callable

from foresail.core.advisor import WARM_UP_STEPS, Advisor, memory_s
from foresail.core.forecast import NO_MODEL, Model
from foresail.core.series import Series, Step
from foresail.core.settings import Settings


class Forecaster:
    def __init__(self, settings: Settings, history: Series) -> None:
        self._settings, self._history = settings, history
        # Calibrating takes seconds, which the first ticks do not wait for.
        self.calibrated = False
        self._advisor = Advisor(settings, NO_MODEL, "no model")
        self.outlook = self._advisor.warm_up(history, steps=0)
        self._offers: deque[Callable[[], None]] = deque(maxlen=1)

    def use(self, model: Model, name: str, seed: Series) -> None:
        """Calibrate a model in the caller's thread, and have the next tick switch to it."""
        advisor = Advisor(self._settings, model, name)
        history = self._history.filled_from(seed)
        if len(seed) and seed.end_s <= history.end_s - WARM_UP_STEPS * history.step_s:
            # Older than a warm-up looks, but it still shows how far to trust the model.
            advisor.warm_up(seed)
        outlook = advisor.warm_up(history)

        def switch() -> None:
            self._history = self._history.filled_from(seed)
            self._advisor, self.outlook, self.calibrated = advisor, outlook, True
            self._advise()

        self._offers.append(switch)

    def advance(self, now_s: float, measure: Callable[[int], Step]) -> None:
        """Take in the steps that have ended, as `measure` gives them by their start."""
        if self._offers:
            self._offers.pop()()
        step_s = self._settings.step_s
        end_s, known_s = int(now_s // step_s) * step_s, self._history.end_s
        if end_s == known_s:
            return
        history = self._history.between(end_s - memory_s(step_s), end_s)
        if end_s < known_s:  # the clock went back, so the step before is not recent demand
            history.mean[-1] = math.nan
        # A late tick can have two steps to close; the meter remembers no more than that.
        for start_s in range(max(known_s, end_s - 2 * step_s), end_s, step_s):
            step, row = measure(start_s), history.row_of(start_s)
            history.mean[row], history.peak[row] = step.mean_rps, step.peak_rps
        self._history = history
        self._advise()

    def _advise(self) -> None:
        for outlook in self._advisor.advise(self._history):
            self.outlook = outlook
