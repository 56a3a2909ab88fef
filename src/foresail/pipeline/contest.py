"""Trains every candidate on a history and sends the finalists through the gate."""

from dataclasses import dataclass

from foresail.core.forecast import Model
from foresail.core.series import Series
from foresail.core.settings import Settings
from foresail.pipeline import Say, gate
from foresail.pipeline.train.candidate import REACTIVE, Candidate
from foresail.pipeline.train.split import Split
from foresail.replay.run import Span
from foresail.times import iso


@dataclass(frozen=True)
class Contest:
    split: Split
    candidates: list[Candidate]
    verdict: gate.Verdict

    @property
    def challenger(self) -> Candidate:
        return next(each for each in self.candidates if each.name == self.verdict.challenger.name)


def lstms(split: Split, settings: Settings, seed: int, say: Say) -> list[Candidate]:
    """The LSTM candidates, the best on validation first."""
    from foresail.pipeline.train.lstm import train_lstms

    say(f"Training LSTMs on the steps before {iso(split.validation_s)}.")
    trained = train_lstms(split, settings.timezone, seed, say)
    return sorted(trained, key=lambda candidate: candidate.validation_loss or 0)


def arima(split: Split, settings: Settings, say: Say) -> Candidate:
    from foresail.pipeline.train.arima import fit_arima

    say("Fitting ARIMA.")
    return fit_arima(split, settings.timezone)


def hold_contest(
    history: Series, settings: Settings, seed: int, say: Say, production: Model | None = None
) -> Contest:
    split = Split.of(history)
    best, *others = lstms(split, settings, seed, say)
    finalists = [best, arima(split, settings, say), REACTIVE]
    say(f"Replaying the finalists from {iso(split.gate_s)} on.")
    models = {candidate.name: candidate.model for candidate in finalists}
    verdict = gate.judge(Span(settings, history, split.gate_s), models, production)
    return Contest(split, [*others, *finalists], verdict)
