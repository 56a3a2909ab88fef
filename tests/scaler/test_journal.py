import sqlite3
from contextlib import closing

import pytest

from foresail.core.series import DAY_S, Step
from foresail.errors import ForesailError
from foresail.scaler.journal import Journal


def test_rows_outlast_a_failed_write(tmp_path):
    path = tmp_path / "journal.sqlite"
    journal = Journal(path, lambda: 0)
    journal.add_step("web", 60, Step(0, 5, 6, 1))
    path.rename(tmp_path / "away")
    with pytest.raises(ForesailError, match="Cannot use the journal"):
        journal.flush()
    (tmp_path / "away").replace(path)
    journal.flush()
    assert journal.steps("web", 60, 0) == [Step(0, 5, 6, 1)]


def test_old_rows_are_pruned_but_not_by_one_leap_of_the_clock(tmp_path):
    now_s = 0
    journal = Journal(tmp_path / "journal.sqlite", lambda: now_s)
    kept = []
    for now_s in (0, 40 * DAY_S, 42 * DAY_S):
        journal.add_step("web", 60, Step(now_s, 5))
        journal.flush()
        kept.append([step.start_s // DAY_S for step in journal.steps("web", 60, 0)])
    assert kept == [[0], [0, 40], [40, 42]]


def test_a_scaler_that_is_restarted_daily_prunes_too(tmp_path):
    for day in (1, 40, 41):
        journal = Journal(tmp_path / "journal.sqlite", lambda day=day: day * DAY_S)
        journal.add_step("web", 60, Step(day * DAY_S, 5))
        journal.flush()
    assert [step.start_s // DAY_S for step in journal.steps("web", 60, 0)] == [40, 41]


def test_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(ForesailError, match="has format 2"):
        Journal(tmp_path / "journal.sqlite", lambda: 0)
