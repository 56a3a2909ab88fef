"""Pictures for the registry and the report."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from foresail.core.series import DAY_S
from foresail.pipeline.gate import Verdict
from foresail.pipeline.train.candidate import Candidate
from foresail.replay.run import Span
from foresail.replay.score import Outcome

CLOSE_UP_STEPS = 180


def gate(verdict: Verdict) -> bytes:
    return capacity(verdict.span, {entry.title: entry.outcome for entry in verdict.entries})


def capacity(span: Span, outcomes: Mapping[str, Outcome]) -> bytes:
    """Demand under each contender's ready capacity: all of it, and around the highest peak."""
    figure = Figure(figsize=(10, 6), layout="constrained")
    whole, close = figure.subplots(2)
    peak = int(np.nanargmax(span.load_rps))
    around = slice(max(0, peak - CLOSE_UP_STEPS // 2), peak + CLOSE_UP_STEPS // 2)
    _draw(whole, span, outcomes, slice(None), "Demand and ready capacity")
    _draw(close, span, outcomes, around, "Around the highest peak")
    figure.legend(*whole.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return _png(figure)


def _draw(axes: Axes, span: Span, outcomes: Mapping[str, Outcome], rows: slice, title: str) -> None:
    days = span.traffic.times[rows] / DAY_S
    axes.fill_between(days, span.load_rps[rows], step="post", color="0.82", lw=0, label="demand")
    for rank, (name, outcome) in enumerate(outcomes.items()):
        ready_rps = outcome.ready[rows] * span.settings.replica_rps
        axes.step(days, ready_rps, where="post", lw=1, label=name, zorder=10 - rank)
    locator = AutoDateLocator()  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.set(title=title, ylabel="req/s", xlabel="UTC", ylim=(0, None))
    axes.margins(x=0)


def curves(candidate: Candidate) -> bytes:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve in candidate.curves.items():
        axes.plot(range(1, len(curve) + 1), curve, marker=".", label=name)
    axes.set(title=candidate.name, xlabel="epoch", ylabel="pinball loss")
    axes.legend()
    return _png(figure)


def _png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()
