"""The scaler's memory in SQLite: a row a step, and each change of count or reason."""

import math
import sqlite3
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import structlog

from foresail.core.decision import Decision
from foresail.core.series import DAY_S, Step
from foresail.errors import ForesailError
from foresail.scaler.jobs import Clock

FORMAT = 1
KEEP_S = 35 * DAY_S
MAX_WAITING = 100_000

SCHEMA = f"""
BEGIN;
CREATE TABLE steps (
    service TEXT, step_s INTEGER, start_s INTEGER, mean_rps REAL, peak_rps REAL, seen REAL,
    PRIMARY KEY (service, step_s, start_s)
) WITHOUT ROWID;
CREATE TABLE decisions (
    service TEXT, time_s REAL, before INTEGER, after INTEGER, wanted INTEGER, reason TEXT,
    demand_rps REAL, forecast_rps REAL, cover_rps REAL, model TEXT, sentence TEXT, dry_run INTEGER
);
CREATE INDEX decisions_by_time ON decisions (service, time_s);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
ADD_STEP = """INSERT INTO steps
    VALUES (:service, :step_s, :start_s, :mean_rps, :peak_rps, :seen)
    ON CONFLICT DO UPDATE SET mean_rps = :mean_rps, peak_rps = :peak_rps, seen = :seen
    WHERE mean_rps IS NULL"""
ADD_DECISION = """INSERT INTO decisions
    VALUES (:service, :time_s, :before, :after, :wanted, :reason,
            :demand_rps, :forecast_rps, :cover_rps, :model, :sentence, :dry_run)"""

log = structlog.get_logger()


class Journal:
    """Ticks only queue rows; `flush` is the one writer, of the log too."""

    def __init__(self, path: Path, clock: Clock, dry_run: bool = False) -> None:
        self._path, self._clock, self.dry_run = path, clock, dry_run
        self._waiting: deque[tuple[str, dict[str, object]]] = deque()
        self._unlogged: deque[tuple[str, Decision]] = deque(maxlen=MAX_WAITING)
        with self._open() as db:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version == 0:
                db.execute("PRAGMA journal_mode = WAL")
                db.executescript(SCHEMA)
            elif version != FORMAT:
                raise ForesailError(
                    f"{path} has format {version} and this Foresail reads {FORMAT}. Upgrade."
                )
            [newest_s] = db.execute("SELECT max(start_s) FROM steps").fetchone()
        # Due at once, or a scaler that is restarted daily would never prune.
        self._pruned_s = min(clock(), newest_s or clock()) - DAY_S

    def add_step(self, service: str, step_s: int, step: Step) -> None:
        self._add(ADD_STEP, vars(step) | {"service": service, "step_s": step_s})

    def add_decision(self, service: str, decision: Decision) -> None:
        self._add(ADD_DECISION, {**decision.record, "service": service, "dry_run": self.dry_run})
        self._unlogged.append((service, decision))

    def _add(self, statement: str, row: dict[str, object]) -> None:
        if len(self._waiting) < MAX_WAITING:
            self._waiting.append((statement, row))

    def flush(self) -> None:
        """Rows stay queued until they are committed, so a passing fault loses none."""
        while self._unlogged:
            self._log(*self._unlogged.popleft())
        rows = self._waiting.copy()
        if not rows:
            return
        with self._open() as db:
            for statement, row in rows:
                db.execute(statement, row)
            if (now_s := self._clock()) - self._pruned_s > DAY_S:
                # Measured from the last pruning, so that one leap of the clock erases nothing.
                db.execute("DELETE FROM steps WHERE start_s < ?", [self._pruned_s - KEEP_S])
                db.execute("DELETE FROM decisions WHERE time_s < ?", [self._pruned_s - KEEP_S])
                self._pruned_s = now_s
        for _ in rows:
            self._waiting.popleft()

    def _log(self, service: str, decision: Decision) -> None:
        log.info(
            decision.sentence,
            service=service,
            reason=decision.reason.value,
            demand_rps=round(decision.demand_rps, 3),
            forecast_rps=round(decision.outlook.forecast_rps, 3),
            **({"dry_run": True} if self.dry_run else {}),
        )

    def steps(self, service: str, step_s: int, since_s: int, limit: int = -1) -> list[Step]:
        with self._open() as db:
            rows = db.execute(
                """SELECT start_s, mean_rps, peak_rps, seen FROM steps
                WHERE service = ? AND step_s = ? AND start_s >= ? ORDER BY start_s LIMIT ?""",
                [service, step_s, since_s, limit],
            )
            # SQLite stores NaN as NULL.
            return [
                Step(start_s, *(math.nan if x is None else x for x in rest))
                for start_s, *rest in rows
            ]

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path)) as db, db:
                yield db
        except (sqlite3.Error, OSError) as error:
            raise ForesailError(f"Cannot use the journal {self._path}: {error}.") from None
