"""Unusual services: other objectives, few replicas, a slow start, and little history."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cases
from foresail.core.series import DAY_S
from foresail.times import iso

CORNERS = {
    "objective 99": {"startup_s": 60, "objective": 99},
    "objective 99.99": {"startup_s": 60, "objective": 99.99},
    "2.5 replicas on average": {"startup_s": 60, "mean_need": 2.5},
    "start-up of 15 minutes": {"startup_s": 900},
    "two days of history": {"startup_s": 60},
}


def run(corner: str, path: Path) -> dict[str, object]:
    span = cases.case(path, **CORNERS[corner])
    with tempfile.TemporaryDirectory() as folder:
        if corner == "two days of history":
            rows = pd.read_csv(path)
            first = pd.Timestamp(iso(span.start_s - 2 * DAY_S))
            path = Path(folder, "short.csv")
            rows[pd.to_datetime(rows["timestamp"], utc=True) >= first].to_csv(path, index=False)
        summary = cases.backtest(path, span).summary
    ours, best = summary["results"]["foresail"], summary["results"].get("best_hpa")
    return {
        "model": summary["model"],
        "held": summary["held"],
        "overload %": ours["overload_pct"],
        "vs best target": ours["replica_hours"] / best["replica_hours"] if best else np.nan,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths, summary = cases.traces(parser.parse_args().folder), {}
    for corner in CORNERS:
        print(corner, file=sys.stderr)
        rows = {name: run(corner, path) for name, path in paths.items()}
        cases.show(corner, rows)
        board = pd.DataFrame.from_dict(rows, orient="index")
        summary[corner] = {
            "held": f"{board['held'].sum()} of {len(board)}",
            "worst overload %": board["overload %"].max(),
            "vs best target": np.exp(np.log(board["vs best target"]).mean()),
            "worst vs best target": board["vs best target"].max(),
        }
    cases.show("Service", summary)


if __name__ == "__main__":
    main()
