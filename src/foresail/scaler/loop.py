"""One service's tick. It reads snapshots and leaves orders, and never waits on I/O."""

import math
from collections import deque
from collections.abc import Callable

from foresail.core.advisor import WARM_UP_STEPS, Advisor, memory_s
from foresail.core.decision import Decision, Observation
from foresail.core.forecast import NO_MODEL, Model
from foresail.core.plan import State, plan
from foresail.core.policies import POLICIES
from foresail.core.series import Series
from foresail.core.settings import Settings
from foresail.scaler.execute import Executor
from foresail.scaler.jobs import Clock
from foresail.scaler.journal import Journal
from foresail.scaler.monitor.meter import Meter


class ServiceLoop:
    def __init__(
        self,
        name: str,
        settings: Settings,
        meter: Meter,
        executor: Executor,
        on_order: Callable[[], None],
        journal: Journal,
        clock: Clock,
    ) -> None:
        self.name, self.settings = name, settings
        self._meter, self._executor, self._on_order = meter, executor, on_order
        self._journal, self._clock = journal, clock
        self._state = State()
        self._noted: tuple[object, ...] = ()
        self.decision: Decision | None = None

        step_s, end_s = settings.step_s, self._step_start(clock())
        start_s = end_s - memory_s(step_s)
        remembered = Series.from_steps(step_s, journal.steps(name, step_s, start_s))
        self._history = remembered.between(start_s, end_s)
        self._advisor = Advisor(settings, NO_MODEL, "no model")
        self._outlook = self._advisor.warm_up(self._history)
        self._offers: deque[Callable[[], None]] = deque(maxlen=1)

    def use(self, model: Model, name: str, seed: Series) -> None:
        """Calibrate a model in the caller's thread, and have the next tick switch to it."""
        advisor = Advisor(self.settings, model, name)
        history = self._history.filled_from(seed)
        if seed.end_s <= history.end_s - WARM_UP_STEPS * history.step_s:
            # Older than a warm-up looks, but it still shows how far to trust the model.
            advisor.warm_up(seed)
        outlook = advisor.warm_up(history)

        def switch() -> None:
            self._history = self._history.filled_from(seed)
            self._advisor, self._outlook = advisor, outlook
            self._advise()

        self._offers.append(switch)

    def tick(self) -> None:
        now_s = self._clock()
        self._meter.update()
        if self._offers:
            self._offers.pop()()
        if self._step_start(now_s) < self._history.end_s:
            self._rewind(self._step_start(now_s))
        elif self._step_start(now_s) > self._history.end_s:
            self._close_step(self._step_start(now_s))
        self._decide(now_s)

    def _step_start(self, time_s: float) -> int:
        return int(time_s // self.settings.step_s) * self.settings.step_s

    def _close_step(self, end_s: int) -> None:
        step_s = self.settings.step_s
        history = self._history.between(end_s - memory_s(step_s), end_s)
        # A late tick can have two steps to close; the meter remembers no more than that.
        for start_s in range(max(self._history.end_s, end_s - 2 * step_s), end_s, step_s):
            step = self._meter.step(start_s)
            row = history.row_of(start_s)
            history.mean[row], history.peak[row] = step.mean_rps, step.peak_rps
            self._journal.add_step(self.name, step_s, step)
        self._history = history
        self._advise()

    def _rewind(self, end_s: int) -> None:
        """The clock went back. What history holds for the step before is not recent demand."""
        self._history = self._history.between(end_s - memory_s(self.settings.step_s), end_s)
        self._history.mean[-1] = math.nan
        self._advise()

    def _advise(self) -> None:
        if outlooks := self._advisor.advise(self._history):
            self._outlook = outlooks[-1]

    def _decide(self, now_s: float) -> None:
        seen_s, deployment = self._executor.latest or (-math.inf, None)
        if deployment is None or abs(now_s - seen_s) > self._meter.stale_s:
            self.decision = None  # the executor's job is saying why
            return
        recent_rps, recent_s = self._meter.recent(now_s)
        complete = self._meter.complete(now_s)
        seen = Observation(
            deployment.replicas, recent_rps, recent_s, complete, deployment.rolling_out
        )
        decision, self._state = plan(
            POLICIES[self.settings.policy], self.settings, self._state, self._outlook, seen, now_s
        )
        self.decision = decision
        self._executor.order = None
        if decision.after != decision.before:
            self._executor.order = (deployment, decision.after)
            self._on_order()
        self._note(decision)

    def _note(self, decision: Decision) -> None:
        gist = (decision.before, decision.after, decision.reason, decision.outlook.model)
        if gist != self._noted:
            self._noted = gist
            self._journal.add_decision(self.name, decision)
