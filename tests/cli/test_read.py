from support import foresail


def test_the_series_goes_to_stdout_and_what_was_assumed_to_stderr(tmp_path):
    rows = "02/03/2026 01:00;1,200;7\n02/03/2026 01:01;1,400;7\n"
    (tmp_path / "a.csv").write_text(f"Time;web;api\n{rows}")
    options = "--unit rate --column web --timezone Europe/Berlin --dates dmy --decimal comma"
    done = foresail("read", "a.csv", *options.split(), "--step", "2m", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "timestamp,rps\n2026-03-02T00:00:00Z,1.3\n")
    assert "a.csv: 'web' is read as a rate." in done.stderr
