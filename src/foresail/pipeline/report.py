"""A replay's result beside the HPA rule: schedule.csv, summary.json and report.html."""

import base64
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from foresail.core.decision import Decision
from foresail.core.policies.hpa import Hpa
from foresail.pipeline import pages, plots
from foresail.replay import peers
from foresail.replay.run import Span
from foresail.replay.score import Outcome
from foresail.times import iso

FORMAT = 1


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    outcome: Outcome


@dataclass(frozen=True)
class Report:
    span: Span
    decisions: list[Decision]
    note: str

    @cached_property
    def rows(self) -> list[Row]:
        """Foresail, the stock HPA and, if a target does as well on overload, the best HPA."""
        ours = self.span.judge(self.decisions)
        stock = peers.hpa(self.span, Hpa.target)
        rows = [
            Row("foresail", f"Foresail ({self.decisions[-1].model})", ours),
            Row("stock_hpa", f"HPA rule, {Hpa.target:.0%} target", stock),
        ]
        if best := peers.best_hpa(self.span, max(self.span.settings.budget, ours.overload)):
            rows.append(Row("best_hpa", f"HPA rule, best target ({best[0]:.0%})", best[1]))
        return rows

    @property
    def held(self) -> bool:
        return self.rows[0].outcome.overload <= self.span.settings.budget

    @property
    def headline(self) -> str:
        (ours, _, *best), objective = self.rows, f"{self.span.settings.objective:g}%"
        result = f"held {objective}"
        if not self.held:
            result = f"missed {objective}, with {ours.outcome.overload:.3%} overload,"
        if not best:
            return f"Foresail {result} and the HPA rule did not do as well at any target."
        saving = 1 - ours.outcome.bill / best[0].outcome.bill
        bill = f"{abs(saving):.1%} {'fewer' if saving > 0 else 'more'} replica-hours than"
        if abs(saving) < 0.0005:
            bill = "the same replica-hours as"
        return f"Foresail {result} on {bill} the HPA rule at its best target."

    def write(self, folder: Path, traffic: str) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        self._schedule().to_csv(
            folder / "schedule.csv",
            index=False,
            float_format="%.6g",
            date_format="%Y-%m-%dT%H:%M:%SZ",
        )
        (folder / "summary.json").write_text(json.dumps(self._summary(traffic), indent=2) + "\n")
        # Foresail and its closest rival; a third line would hide them.
        shown = {row.title: row.outcome for row in (self.rows[0], self.rows[-1])}
        plot = base64.b64encode(plots.capacity(self.span, shown)).decode()
        page = pages.render("report.html", report=self, traffic=traffic, plot=plot)
        (folder / "report.html").write_text(page, encoding="utf-8")
        return folder / "report.html"

    def _schedule(self) -> pd.DataFrame:
        traffic, outcome = self.span.traffic, self.rows[0].outcome
        return pd.DataFrame(
            {
                "timestamp": pd.to_datetime(traffic.times, unit="s"),
                "replicas": outcome.ordered,
                "forecast_rps": [decision.forecast_rps for decision in self.decisions],
                "demand_rps": traffic.mean,
                "ready": outcome.ready,
                "reason": [decision.reason.value for decision in self.decisions],
            }
        )

    def _summary(self, traffic: str) -> dict[str, object]:
        span = self.span
        results = {
            row.key: {
                "title": row.title,
                "replica_hours": round(row.outcome.bill, 3),
                "overload_pct": round(100 * row.outcome.overload, 5),
                "starts": row.outcome.starts,
            }
            for row in self.rows
        }
        return {
            "format": FORMAT,
            "headline": self.headline,
            "held": self.held,
            "traffic": traffic,
            "model": self.decisions[-1].model,
            "model_note": self.note,
            "test_from": iso(span.start_s),
            "test_until": iso(span.history.end_s),
            "unknown_steps": int(np.isnan(span.traffic.mean).sum()),
            "overload_resolution": span.resolution,
            "settings": asdict(span.settings),
            "results": results,
        }
