import gzip

import pytest

from foresail.errors import ForesailError
from foresail.pipeline.ingest import csvfile
from foresail.pipeline.ingest.files import read_steps
from support import MONDAY

CLEAN = """\
timestamp,requests
2026-03-02T00:00:00Z,60
2026-03-02T00:01:00Z,0
2026-03-02T00:02:00Z,1200
2026-03-02T00:04:00Z,30
"""
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


@pytest.fixture
def read(tmp_path):
    def read(content, name="trace.csv", zone=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        rows, _ = read_steps(tmp_path / name, zone, 60)
        return rows.set_axis(rows.index - MONDAY)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").upper(),
        CLEAN.replace("\n", ",,\n") + ",,,\n\n",
        "Shop traffic\n\n" + CLEAN,
        '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
        CLEAN.replace("T00", " 01").replace("Z", ".000+01:00"),
        CLEAN.replace(":00Z", ":07 UTC"),
        HEADER + "".join(reversed(ROWS)),
        CLEAN + CLEAN,
        CLEAN + "2026-03-02T00:03:00Z,\n",
        "".join(f"host,{line}" for line in [HEADER, *ROWS]),
    ],
)
def test_files_as_people_save_them_give_the_same_steps(read, text):
    assert read(text)["mean_rps"].to_dict() == {0: 1, 60: 0, 120: 20, 240: 0.5}


def test_gzip(read):
    assert read(gzip.compress(CLEAN.encode()), "trace.csv.gz").equals(read(CLEAN))
    with pytest.raises(ForesailError, match="not a whole gzip"):
        read(gzip.compress(CLEAN.encode())[:-12], "trace.csv.gz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "No header line"),
        (HEADER, "no rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("1200", "-5"), r"1 row is negative: line 4 \(2026-03-02T00:02:00Z, -5\)"),
        (CLEAN.replace("1200", "NaN"), "not a finite count: line 4"),
        (CLEAN.replace("1200", "inf"), "not a finite count: line 4"),
        (CLEAN + "2026-03-02T00:01:00Z,7\n", "2 rows are in conflict.*line 3.*line 6"),
        (CLEAN + "2096-03-02T00:01:00Z,7\n", "in the future: line 6"),
        (CLEAN + "1970-01-01T00:00:00Z,7\n", "over five years"),
        (CLEAN.replace("2026", "0226"), "Line 2: .* year that cannot be meant"),
        (CLEAN.replace("1200", "1,200"), "Line 4: more cells"),
        (CLEAN.replace("1200", '"1,200"'), "Line 4: '1,200' is not a plain number"),
        (CLEAN.replace("1200", "1.200"), "Line 4: '1.200' may have a thousands separator"),
        (CLEAN.replace("1200", '"1200'), "unexpected end of data"),
        (CLEAN.replace("2026-03-02T00:01:00Z", "02/03/2026 00:01"), "Line 3: .* is not a time"),
        (CLEAN.replace("03-02T00:01", "02-30T00:01"), "Line 3: .* is not a time"),
        (CLEAN.replace("Z", ""), "Line 2: the time has no zone"),
        (CLEAN.replace("04:00Z", "04:30Z"), "Line 5 comes 2.5 minutes after"),
        (HEADER + ROWS[0] + ROWS[3], "4 minutes apart, which does not divide the step"),
    ],
)
def test_what_is_wrong_or_unclear_is_named(read, content, message):
    with pytest.raises(ForesailError, match=message):
        read(content)


def test_a_coarser_stretch_is_not_read_as_minutes_with_gaps(read):
    minutes = [*range(0, 100, 5), *range(100, 140)]
    rows = [f"2026-03-02T{minute // 60:02}:{minute % 60:02}:00Z,60\n" for minute in minutes]
    with pytest.raises(ForesailError, match="5 minutes after the row before"):
        read(HEADER + "".join(rows))


def test_finer_rows_give_the_mean_the_peak_and_the_share_seen(read):
    counts = {"00:00": 10, "00:10": 10, "00:20": 40, "01:00": 99}
    rows = read(HEADER + "".join(f"2026-03-02T00:{at}Z,{n}\n" for at, n in counts.items()))
    assert rows.to_dict("index") == {
        0: {"mean_rps": 2, "peak_rps": 4, "seen": 0.5, "source": "file"}
    }


def test_empty_counts_do_not_stretch_the_interval(read):
    counts = {"00:00": 300, "00:30": "", "01:00": 300, "01:30": ""}
    rows = read(HEADER + "".join(f"2026-03-02T00:{at}Z,{n}\n" for at, n in counts.items()))
    assert (rows["mean_rps"].tolist(), rows["seen"].tolist()) == ([10, 10], [0.5, 0.5])


def test_local_times_run_through_the_hour_that_autumn_repeats(read):
    hours = [f"2025-10-26 {hour:02}:{m:02},60\n" for hour in (1, 2, 2, 3) for m in range(60)]
    rows = read(HEADER + "".join(hours), zone="Europe/Berlin")
    assert (len(rows), rows.index[-1] - rows.index[0]) == (240, 239 * 60)


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(csvfile, "MAX_BYTES", 50)
    with pytest.raises(ForesailError, match="Split it"):
        read(CLEAN)
