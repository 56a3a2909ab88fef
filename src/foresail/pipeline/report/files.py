"""schedule.csv, summary.json and report.html."""

import base64
import json
import math
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from foresail import charts
from foresail.pipeline import pages, plots
from foresail.pipeline.report.findings import Report
from foresail.times import iso

FORMAT = 1


def write_report(report: Report, folder: Path, traffic: str) -> Path:
    """Returns the page's path. `traffic` says where the traffic came from."""
    folder.mkdir(parents=True, exist_ok=True)
    _schedule(report).to_csv(folder / "schedule.csv", index=False, float_format="%.6g")
    (folder / "summary.json").write_text(json.dumps(_summary(report, traffic), indent=2) + "\n")
    trade_off = plots.trade_off(
        {row.title: row.outcome for row in report.rows.values()},
        [outcome for _, outcome in sorted(report.hpa_targets.items())],
        report.span.settings.budget,
    )
    page = pages.render(
        "report.html",
        report=report,
        traffic=traffic,
        charts=charts,
        timeline=_timeline(report),
        trade_off=base64.b64encode(trade_off).decode(),
    )
    (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")
    return folder / "report.html"


def _schedule(report: Report) -> pd.DataFrame:
    traffic = report.span.traffic
    return pd.DataFrame(
        {
            "timestamp": np.datetime_as_string(traffic.times.astype("M8[s]"), timezone="UTC"),
            "replicas": report.outcome.ordered,
            "forecast_rps": [decision.outlook.forecast_rps for decision in report.decisions],
            "demand_rps": traffic.mean,
            "ready": report.outcome.ready,
            "reason": [decision.reason.value for decision in report.decisions],
        }
    )


def _summary(report: Report, traffic: str) -> dict[str, object]:
    span = report.span
    results = {
        key: {
            "title": row.title,
            "replica_hours": round(row.outcome.bill, 3),
            "overload_pct": round(100 * row.outcome.overload, 5),
            "starts": row.outcome.starts,
        }
        for key, row in report.rows.items()
    }
    return {
        "format": FORMAT,
        "headline": report.headline,
        "caveats": report.caveats,
        "held": report.held,
        "traffic": traffic,
        "model": report.model,
        "model_note": report.note,
        "test_from": iso(span.start_s),
        "test_until": iso(span.history.end_s),
        "unknown_steps": int(np.isnan(span.traffic.mean).sum()),
        "overload_resolution": span.resolution,
        "settings": asdict(span.settings),
        "results": results,
    }


def _timeline(report: Report) -> dict[str, object]:
    span, rival = report.span, report.rows.get("best_hpa", report.rows["fixed"])
    return {
        "start_s": span.start_s,
        "step_s": span.settings.step_s,
        "demand": _short(span.load_rps),
        "forecast": _short(decision.outlook.forecast_rps for decision in report.decisions),
        "cover": _short(decision.outlook.cover_rps for decision in report.decisions),
        "capacity": _short(report.outcome.ready * span.settings.replica_rps),
        "rival": _short(rival.outcome.ready * span.settings.replica_rps),
        "rival_title": rival.title,
    }


def _short(rates: Iterable[float]) -> list[float | None]:
    """Four digits are plenty for a picture, and keep the page small."""
    return [float(f"{rps:.4g}") if math.isfinite(rps) else None for rps in rates]
